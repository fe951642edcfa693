"""Rank 0 is late on the CPU. Rank 1, which waits in `.item()`, is not blamed. Kernel times are off."""

import time

import torch.distributed as dist
from common import update
from common_ranks import fork_ranks, nccl_job

SETUP = {"gpu": {}, "env": {"STALLWATCH_GPU": "off"}}

rank = fork_ranks(2, "nccl")
model, optimizer, x = nccl_job()
for _ in range(45):
    update(model, optimizer, x).item()
    if rank == 0:
        time.sleep(0.08)  # culprit
dist.destroy_process_group()

# Expect: warning[straggler]
# Mentions: rank 0 comes late
