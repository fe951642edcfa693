"""Reentrant checkpointing runs forward without gradients, and then again with a backward pass of its own."""

import torch
from common_phases import Net, SlowSgd
from torch.utils.checkpoint import checkpoint

model, x = Net(), torch.ones(1, 4, requires_grad=True)
optimizer = SlowSgd(model)
for _ in range(20):
    checkpoint(lambda x: model(x).sin(), x, use_reentrant=True).sum().backward()
    optimizer.step()

# Expect: warning[time-sink]
# Mentions: stallwatch: 20 steps in
