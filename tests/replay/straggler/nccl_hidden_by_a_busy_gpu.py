"""Rank 0 has more to do on the CPU, but does it while its GPU is still busy."""

import time

import torch.distributed as dist
from common import update
from common_ranks import fork_ranks, nccl_job

SETUP = {"gpu": {"kernel_us": "gemm=20000"}}

rank = fork_ranks(2, "nccl")
model, optimizer, x = nccl_job()
for _ in range(35):
    loss = update(model, optimizer, x)
    if rank == 0:
        time.sleep(0.04)
    loss.item()
dist.destroy_process_group()

# Expect: nothing
