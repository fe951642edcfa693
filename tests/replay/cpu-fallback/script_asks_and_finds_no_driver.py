"""The script would take a GPU, and the machine has no driver. Record this with a CUDA build and no GPU."""

import torch
from common import cpu_job, update

SETUP = {"gpu": False}

print(torch.cuda.is_available())
device = "cuda" if torch.cuda.is_available() else "cpu"  # culprit
model, _, x = cpu_job()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(10):
    update(model, optimizer, x)

# Expect: warning[cpu-fallback]
# Mentions: driver
