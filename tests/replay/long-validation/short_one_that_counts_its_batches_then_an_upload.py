"""Validation never exhausts its loader, as in Lightning. What the job does after the last is no validation."""

import time

import torch
from common import cpu_job, running, update
from torch.utils.data import DataLoader

model, optimizer, x = cpu_job()
for _ in running(3, steps=3):
    for batch in DataLoader([x] * 10, batch_size=None):
        update(model, optimizer, batch)
    with torch.no_grad():
        model(next(iter(DataLoader([x], batch_size=None))))
time.sleep(2)

# Expect: nothing
