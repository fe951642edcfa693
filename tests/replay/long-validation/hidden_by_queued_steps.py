"""Validation keeps the host busy for long, but the GPU works off its queued steps meanwhile."""

import time

import torch
from common import gpu_job, update

SETUP = {"gpu": {"kernel_us": "gemm=8000"}, "env": {"STALLWATCH_GPU": "off"}}

model, optimizer, x = gpu_job()
for step in range(1, 101):
    update(model, optimizer, x)
    if step % 20 == 0:
        with torch.no_grad():
            for _ in range(3):
                model(x)
                time.sleep(0.2)
            model(x).sum().item()

# Expect: nothing
# Mentions: nothing is wrong; the GPU sets the pace
