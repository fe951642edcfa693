"""bfloat16 on a T4 is slow and silent, and then a kernel faults."""

# Needs a GPU.
import os

import torch
from torch import nn

os.environ["FAKE_GPU_CAPABILITY"] = "7.5"
os.environ["FAKE_GPU_KERNEL_US"] = "Gelu=600000"
os.environ["FAKE_GPU_FAULT"] = "GeluBackward@16=719"

model = nn.Sequential(nn.Linear(1024, 1024), nn.GELU(), nn.Linear(1024, 1024)).cuda().bfloat16()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x = torch.zeros(1024, 1024, dtype=torch.bfloat16).cuda()
for _ in range(100):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    loss.item()
