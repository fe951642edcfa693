"""A job that only runs a model has left gradients on, and keeps a small result of each batch."""

import torch
from common import mlp, running

SETUP = {"gpu": {"memory_mib": 8000, "kernel_us": "gemm=50000"}, "env": {"STALLWATCH_IGNORE": "missed-speedup"}}

model, results = mlp(1024).cuda(), []
for _ in running(7, 60):
    results.append(model(torch.ones(2048, 1024, device="cuda")).mean())  # culprit
    torch.cuda.synchronize()

# Expect: warning[memory-growth]
# Mentions: GPU memory grows by 24 MiB a step
# Mentions: torch.no_grad()
