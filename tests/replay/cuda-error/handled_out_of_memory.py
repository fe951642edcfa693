"""The job finds its batch size by trying allocations that fail, and then trains."""

import contextlib

import torch
from common import gpu_job, update

SETUP = {"gpu": {"kernel_us": "gemm=20000"}}

model, optimizer, x = gpu_job()
for size in (1 << 40, 1 << 36, 1 << 20):
    with contextlib.suppress(torch.OutOfMemoryError):
        torch.empty(size, device="cuda")
    update(model, optimizer, x).item()

# Expect: nothing
