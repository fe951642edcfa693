"""Rank 1 of three loses time after each step. It gets one alert, which holds its own cause and line."""

import time

import torch.distributed as dist
from common import update
from common_ranks import fork_ranks, gloo_job

rank = fork_ranks(3)
model, optimizer, x = gloo_job()
for _ in range(30):
    update(model, optimizer, x)
    if rank == 1:
        time.sleep(0.1)  # culprit
dist.destroy_process_group()

# Expect: warning[straggler]
# Mentions: rank 1 comes late
# Mentions: loop-overhead
# Mentions: for a later one
