"""Depthwise convolutions and a layer with three inputs are far below the processor's peak, and cannot be faster."""

import torch
from common import running, update
from torch import nn

depthwise = [nn.Conv2d(64, 64, 3, padding=1, groups=64) for _ in range(3)]
model, x = nn.Sequential(nn.Conv2d(3, 64, 1), *depthwise, nn.Conv2d(64, 3, 1)), torch.randn(16, 3, 32, 32)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for _ in running(6):
    update(model, optimizer, x)

# Expect: nothing
