"""A Python loop launches thousands of tiny kernels in each step. Kernel times are off."""

import torch
from common import gpu_job, running

SETUP = {"gpu": {"launch_us": 4}, "env": {"STALLWATCH_GPU": "off"}}

model, optimizer, x = gpu_job()
for _ in running(2.6):
    optimizer.zero_grad()
    state = model(x)
    for _ in range(600):
        state = torch.tanh(state * 0.9)  # culprit
    state.sum().backward()
    optimizer.step()

# Expect: warning[launch-bound]
# Mentions: launches 2,4
