"""The model labels each batch of a loader in eval mode, and the update depends on that."""

import torch
from common import cpu_job, running, update
from torch.utils.data import DataLoader

model, optimizer, x = cpu_job()
for _, batch in zip(running(), DataLoader([x] * 10_000, batch_size=None)):
    model.eval()
    with torch.no_grad():
        labels = model(batch.repeat(3, 1))[: len(batch)]
    model.train()
    update(model, optimizer, batch + labels / 100)

# Expect: nothing
