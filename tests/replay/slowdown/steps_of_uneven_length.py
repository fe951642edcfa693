"""Batches of very different sizes make steps uneven, with no trend."""

import torch
from common import cpu_job, running, update

model, optimizer, x = cpu_job()
for _ in running(9):
    update(model, optimizer, x[: torch.randint(32, 512, ())])

# Expect: nothing
