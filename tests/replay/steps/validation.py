"""Validation and its batches are eval, also where another loader follows, and where the job ends in it."""

import os

import torch
from common_phases import Batches, Net, SlowSgd
from torch.utils.data import DataLoader

model = Net()
optimizer = SlowSgd(model)
for epoch in range(2):
    model.train()
    for x in DataLoader(Batches(4)):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        for x in DataLoader(Batches(3)):
            model(x)
    if epoch == 1:
        os._exit(0)
    next(iter(DataLoader([0])))

# Expect: nothing
# Mentions: stallwatch: 8 steps in
