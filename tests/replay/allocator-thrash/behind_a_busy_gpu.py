"""The loop empties the cache, but `cudaFree` is slow only because it waits for a GPU that is working."""

import torch
from common import gpu_job, running, update

SETUP = {"gpu": {"kernel_us": "gemm=20000"}}

model, optimizer, x = gpu_job()
for _ in running(3):
    update(model, optimizer, x)
    torch.empty(32 << 20, device="cuda")
    torch.cuda.empty_cache()

# Expect: nothing
