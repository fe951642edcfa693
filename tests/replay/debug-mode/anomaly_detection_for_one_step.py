"""Anomaly detection for one step is debugging, and meant."""

import torch
from common import cpu_job, running, update

model, optimizer, x = cpu_job()
with torch.autograd.detect_anomaly():
    update(model, optimizer, x)
for _ in running(3):
    update(model, optimizer, x)

# Expect: nothing
