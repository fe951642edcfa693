"""A Python loop launches a thousand tiny kernels in each step.

Each launch is made slow, so that two seconds hold few enough kernels for a small recording.
"""

import torch
from common import gpu_job

SETUP = {"gpu": {"launch_us": 300}, "env": {"STALLWATCH_GPU": "always"}}

model, optimizer, x = gpu_job()
for _ in range(9):
    optimizer.zero_grad()
    state = model(x)
    for _ in range(270):
        state = torch.tanh(state * 0.9)  # culprit
    state.sum().backward()
    optimizer.step()

# Expect: warning[launch-bound]
# Mentions: launches 1,09
# Mentions: for each launch, the GPU works for 2.
