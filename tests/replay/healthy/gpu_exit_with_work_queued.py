"""The job exits with five seconds of work queued, for which CUPTI waits."""

import sys

import torch
from common import gpu_job, update

SETUP = {
    "gpu": {"cupti": "waits", "kernel_us": "spin_kernel=5000000"},
    "env": {"STALLWATCH_GPU": "always"},
    "status": 7,
}

model, optimizer, x = gpu_job()
for _ in range(3):
    update(model, optimizer, x).item()
torch.cuda._sleep(1)
sys.exit(7)

# Expect: nothing
# Never mentions: CUPTI
