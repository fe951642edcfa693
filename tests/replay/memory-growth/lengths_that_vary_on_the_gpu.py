"""Batches grow through a warm-up and then vary, so the allocator's reserve grows by gibibytes. Nothing is kept."""

import random

import torch
from common import gpu_job, running, update

SETUP = {"gpu": {"memory_mib": 8000, "kernel_us": "gemm=20000"}, "env": {"STALLWATCH_IGNORE": "missed-speedup"}}

model, optimizer, _ = gpu_job(1024)
lengths = random.Random(0)
for step in running(8, 60):
    rows = 1000 * (step + 1) if step < 50 else lengths.randrange(10_000, 50_000)
    update(model, optimizer, torch.ones(rows, 1024, device="cuda")).item()

# Expect: nothing
