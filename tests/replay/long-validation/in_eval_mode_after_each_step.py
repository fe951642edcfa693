"""A full-batch loop has no loader and no telling name, but puts its model into eval mode to validate."""

import torch
from common import cpu_job, running, update

model, optimizer, x = cpu_job()
large = x.repeat(10, 1)
for _ in running(5):
    model.train()
    update(model, optimizer, x)
    model.eval()
    with torch.no_grad():
        model(large)  # culprit

# Expect: warning[long-validation]
