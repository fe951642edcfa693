"""A Python loop launches tiny kernels so quickly that the GPU is busy with them for most of the time."""

import torch
from common import gpu_job, running

SETUP = {"gpu": {"kernel_us": "elementwise=4", "launch_us": 2}, "env": {"STALLWATCH_GPU": "off"}}

model, optimizer, x = gpu_job()
for _ in running(3):
    optimizer.zero_grad()
    state = model(x)
    for _ in range(1000):
        state = torch.tanh(state * 0.9)  # culprit
    state.sum().backward()
    optimizer.step()

# Expect: warning[launch-bound]
