"""Mixed precision in bfloat16, on a GPU that only emulates it."""

import torch
from common import gpu_job, running, update

SETUP = {"gpu": {"kernel_us": "gemm=20000", "capability": 7.5}}

model, optimizer, x = gpu_job()
for _ in running(3):
    with torch.autocast("cuda", torch.bfloat16):
        update(model, optimizer, x).item()

# Expect: warning[slow-dtype]
# Mentions: bfloat16
# Mentions: capability 7.5
