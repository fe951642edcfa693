"""Calls after the loader has ended feed no update, though gradients are on and the mode is unchanged."""

from common import cpu_job, running, update
from torch.utils.data import DataLoader

model, optimizer, x = cpu_job()
large = x.repeat(40, 1)
for _ in running(5, steps=4):
    for batch in DataLoader([x] * 5, batch_size=None):
        update(model, optimizer, batch)
    model(large)  # culprit

# Expect: warning[long-validation]
