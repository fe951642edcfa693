"""`nn.DataParallel` makes autograd nodes even under `no_grad`, and its validation has no loader."""

import torch
from common import gpu_job, update
from torch import nn

SETUP = {"gpu": {"kernel_us": "gemm=8000;nccl=4000"}}

model, optimizer, x = gpu_job()
model = nn.DataParallel(model)
for step in range(1, 81):
    update(model, optimizer, x).item()
    if step % 20 == 0:
        with torch.no_grad():
            for _ in range(30):
                model(x).sum().item()  # culprit

# Expect: note[long-validation], note[comm-bound]
# Mentions: communication between the GPUs
# Mentions: use `DistributedDataParallel`
# Never mentions: late rank
