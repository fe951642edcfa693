"""A loader, one optimizer, and a little work between steps that asks PyTorch what a module call also asks."""

import time

import torch
from common_phases import Batches, Net, SlowSgd
from torch.utils.data import DataLoader

model = Net()
optimizer = SlowSgd(model)
for x in DataLoader(Batches(10)):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
    len(x), torch.jit.is_tracing(), time.sleep(0.01)

# Expect: nothing
# Mentions: stallwatch: 10 steps in
