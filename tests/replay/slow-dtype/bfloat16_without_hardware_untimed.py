"""Mixed precision in bfloat16, on a GPU that only emulates it. Kernel times are off."""

import torch
from common import gpu_job, running, update

SETUP = {"gpu": {"kernel_us": "gemm=20000", "capability": 7.5}, "env": {"STALLWATCH_GPU": "off"}}

model, optimizer, x = gpu_job()
for _ in running(3):
    with torch.autocast("cuda", torch.bfloat16):
        update(model, optimizer, x).item()

# Expect: warning[slow-dtype]
# Mentions: bfloat16
# Mentions: capability 7.5
