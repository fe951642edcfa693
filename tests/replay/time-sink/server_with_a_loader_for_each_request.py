"""A server puts each request through a DataLoader, as a pipeline of Transformers does, and then waits for the next."""

import time

import torch
from common import mlp, running
from torch.utils.data import DataLoader

model = mlp()
with torch.no_grad():
    for _ in running():
        for batch in DataLoader(torch.ones(64, 512), 32):
            model(batch)
        time.sleep(0.04)  # culprit

# Expect: note[time-sink]
# Mentions: between calls of the model
