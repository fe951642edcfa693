"""A loss that overflows at step 11 and is NaN from step 14 on has not been NaN since step 11."""

from common import cpu_job

model, optimizer, x = cpu_job()
for step in range(1, 31):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    if step >= 11:
        loss = loss + float("inf" if step < 14 else "nan")
    loss.backward()  # culprit
    optimizer.step()

# Expect: error[nonfinite-loss]
# Mentions: the loss has been infinite or NaN since step 11
# Never mentions: been NaN since
