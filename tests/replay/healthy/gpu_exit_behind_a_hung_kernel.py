"""The job exits behind a kernel that never ends. The shim's long wait for CUPTI is not taken for a hang."""

import sys

import torch
from common import gpu_job, update

SETUP = {"gpu": {"cupti": "waits", "hang": "spin_kernel"}, "env": {"STALLWATCH_GPU": "always"}, "status": 7}

model, optimizer, x = gpu_job()
for _ in range(3):
    update(model, optimizer, x).item()
torch.cuda._sleep(1)
sys.exit(7)

# Expect: nothing
# Never mentions: CUPTI
