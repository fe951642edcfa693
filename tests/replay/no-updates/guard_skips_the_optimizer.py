"""The gradients turn NaN for good, and a guard skips the optimizer from then on."""

from common import cpu_job, running

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

model, optimizer, x = cpu_job()
for step in running(5.5):
    optimizer.zero_grad()
    loss = model(x * (1 if step < 40 else float("nan"))).square().mean()  # culprit
    loss.nan_to_num().backward()
    if not model[0].weight.grad.isfinite().all():
        continue
    optimizer.step()

# Expect: error[no-updates]
# Mentions: stallwatch: 40 steps in
# Mentions: `optimizer.step()` is not reached
