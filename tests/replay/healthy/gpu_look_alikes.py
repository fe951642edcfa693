"""A job with the outward signs of every GPU finding, whose GPU is busy all the time.

It has many synchronisations and launches, a free, a trip to the CPU, bfloat16, a tenant, a power cap, and a backward
pass in which the host waits.
"""

import torch
from common import gpu_job, running

SETUP = {
    "gpu": {
        "kernel_us": "gemm=20000;MulFunctor=200",
        "tenant_mib": 8000,
        "tenant_percent": 0,
        "throttle": "power",
        "slowdown": 1.45,
    }
}

model, optimizer, x = gpu_job()
model, x = model.bfloat16(), x.bfloat16()
for _ in running(5):
    optimizer.zero_grad()
    hidden = model(x)
    hidden = hidden * hidden.detach().cpu().max().cuda()
    for _ in range(12):
        for _ in range(50):
            hidden = hidden * 1.001
        hidden[0, 0].item()
    hidden.square().mean().backward()
    optimizer.step()
    torch.empty(32 << 20, device="cuda")
    torch.cuda.empty_cache()

# Expect: nothing
# Never mentions: NVML
# Never mentions: kernel times are unknown
