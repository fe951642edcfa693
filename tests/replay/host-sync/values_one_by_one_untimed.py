"""A loop reads 2,000 values from the GPU, one by one. Kernel times are off."""

import torch
from common import gpu_job, running

SETUP = {"gpu": {"kernel_us": "gemm=4000"}, "env": {"STALLWATCH_GPU": "off"}}

model, optimizer, x = gpu_job()
for _ in running(2.6):
    optimizer.zero_grad()
    scores = model(x).flatten()
    kept = [index for index in range(2000) if scores[index] > 0.5]  # culprit
    scores.sum().backward()
    optimizer.step()
    torch.cuda.synchronize()

# Expect: warning[host-sync]
# Mentions: 2,00
