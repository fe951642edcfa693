"""Each validation gives the GPU three times the work of the steps before it."""

import torch
from common import gpu_job, update

SETUP = {"gpu": {"kernel_us": "gemm=4000"}, "env": {"STALLWATCH_GPU": "off"}}

model, optimizer, x = gpu_job()
for step in range(1, 51):
    update(model, optimizer, x)
    if step % 10 == 0:
        with torch.no_grad():
            for _ in range(75):
                model(x).sum().item()  # culprit

# Expect: warning[long-validation]
# Mentions: 20 ms: data 0%
