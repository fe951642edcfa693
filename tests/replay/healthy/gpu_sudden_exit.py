"""The job forks loader workers, and ends by `os._exit` with kernels in flight."""

import os

from common import gpu_job, update
from torch.utils.data import DataLoader

SETUP = {"gpu": {"kernel_us": "gemm=20000"}, "env": {"STALLWATCH_GPU": "always"}, "status": 7}

model, optimizer, x = gpu_job()
for _ in range(2):
    update(model, optimizer, x).item()
for _ in DataLoader(range(4), num_workers=2, multiprocessing_context="fork"):
    update(model, optimizer, x).item()
update(model, optimizer, x)
os._exit(7)

# Expect: nothing
# Mentions: 7 steps
