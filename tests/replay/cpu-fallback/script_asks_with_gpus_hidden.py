"""The script would take a GPU, but an empty CUDA_VISIBLE_DEVICES says that the CPU is meant."""

import torch
from common import cpu_job, update

device = "cuda" if torch.cuda.is_available() else "cpu"
model, optimizer, x = cpu_job()
for _ in range(10):
    update(model, optimizer, x)

# Expect: nothing
