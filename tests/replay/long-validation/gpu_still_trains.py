"""The host runs far ahead, so each brief validation first waits for the GPU to finish twenty steps."""

import torch
from common import gpu_job, update

SETUP = {"gpu": {"kernel_us": "gemm=8000"}, "env": {"STALLWATCH_GPU": "off"}}

model, optimizer, x = gpu_job()
for step in range(1, 101):
    update(model, optimizer, x)
    if step % 20 == 0:
        with torch.no_grad():
            model(x).sum().item()

# Expect: nothing
# Mentions: nothing is wrong; the GPU sets the pace
# Mentions: 40 ms: data 0%, forward 40%, backward 60%
