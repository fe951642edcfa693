"""A metric that is NaN is not the loss, and a job may skip the update after one infinite loss."""

from common import cpu_job

model, optimizer, x = cpu_job()
for step in range(30):
    optimizer.zero_grad()
    loss = model(x.repeat(2, 1)).square().mean() / (step != 5)
    loss.backward()
    (loss * float("nan")).item()
    if loss.isfinite():
        optimizer.step()

# Expect: nothing
