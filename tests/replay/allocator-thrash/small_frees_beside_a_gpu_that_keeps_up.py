"""The GPU is nearly always busy without falling behind, which only NVML shows. The rare frees do not spoil that."""

import time

import torch
from common import gpu_job, running

SETUP = {"gpu": {}, "env": {"STALLWATCH_GPU": "off"}}

model, optimizer, x = gpu_job()
for step in running(3.5):
    loss = model(x).sum()
    for _ in range(200):
        until = time.perf_counter() + 0.0003
        torch.cuda._sleep(290 * 1410)
        while time.perf_counter() < until:
            pass
    loss.backward()
    optimizer.step()
    if step % 4 == 0:
        torch.empty(16 << 20, device="cuda")
        torch.cuda.empty_cache()

# Expect: nothing
# Mentions: GPU busy 9
