"""The host waits for each long step in `.item()`, yet the first line has the GPU's phases."""

import torch
from common import gpu_job, update

SETUP = {"gpu": {"kernel_us": "gemm=240000"}, "env": {"STALLWATCH_GPU": "off"}}

model, optimizer, x = gpu_job()
for _ in range(4):
    update(model, optimizer, x).item()
torch.cuda.synchronize()

# Expect: nothing
# Mentions: training runs; a step takes 1.2 s: data 0%, forward 40%, backward 60%
