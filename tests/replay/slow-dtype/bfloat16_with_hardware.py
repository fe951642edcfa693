"""Mixed precision in bfloat16, on the first generation of GPUs that has hardware for it."""

import torch
from common import gpu_job, running, update

SETUP = {"gpu": {"kernel_us": "gemm=20000", "capability": 8.0}}

model, optimizer, x = gpu_job()
for _ in running(3):
    with torch.autocast("cuda", torch.bfloat16):
        update(model, optimizer, x).item()

# Expect: nothing
