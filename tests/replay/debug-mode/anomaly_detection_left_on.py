"""Anomaly detection is on for the whole run."""

import torch
from common import cpu_job, running, update

model, optimizer, x = cpu_job()
torch.autograd.set_detect_anomaly(True)  # culprit
for _ in running(3):
    update(model, optimizer, x)

# Expect: warning[debug-mode]
