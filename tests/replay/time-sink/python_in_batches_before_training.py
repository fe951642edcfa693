"""Features are extracted slowly, in a job that has made its optimizer and is therefore expected to train."""

import torch
from common import cpu_job, running, update

model, optimizer, x = cpu_job()
with torch.no_grad():
    for _ in running(6):
        model(x)
        sum(range(5_000_000))  # culprit
for _ in running(2.5):
    update(model, optimizer, x)

# Expect: note[time-sink]
# Mentions: before training
