"""Work that follows each call in the loop over a loader is validation, however long it takes."""

import time

import torch
from common import cpu_job, update
from torch.utils.data import DataLoader

model, optimizer, x = cpu_job()
for _ in range(3):
    for batch in DataLoader([x] * 10, batch_size=None):
        update(model, optimizer, batch)
    with torch.no_grad():
        for batch in DataLoader([x] * 2, batch_size=None):
            model(batch)
            time.sleep(1.5)  # culprit

# Expect: warning[long-validation]
