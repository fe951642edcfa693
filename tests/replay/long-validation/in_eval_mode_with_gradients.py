"""Validation by slices forgets `no_grad`, and has no loader."""

from common import cpu_job, running, update

model, optimizer, x = cpu_job()
for _ in running(5, steps=4):
    model.train()
    for _ in range(5):
        update(model, optimizer, x)
    model.eval()
    for _ in range(50):
        model(x)  # culprit

# Expect: warning[long-validation]
