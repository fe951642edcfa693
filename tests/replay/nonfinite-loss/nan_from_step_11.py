"""The loss turns NaN, and stays so."""

from common import cpu_job

model, optimizer, x = cpu_job()
for step in range(30):
    loss = (model(x) - x).square().mean()
    (loss * (float("nan") if step >= 10 else 1)).backward()  # culprit
    optimizer.step()

# Expect: error[nonfinite-loss]
# Mentions: the loss has been NaN since step 11
