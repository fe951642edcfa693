"""A library holds no code for this GPU, a P100, and fails under DataParallel."""

# Needs a GPU.
import os

import torch
from torch import nn

os.environ["FAKE_GPU_CAPABILITY"] = "6.0"

model = nn.DataParallel(nn.Sequential(nn.Linear(64, 64), nn.GELU()).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(10):
    model(torch.randn(32, 64).cuda()).sum().backward()
    optimizer.step()
