"""Rank 1 runs out of data early, but `join` answers the collectives of rank 0."""

import torch.distributed as dist
from common import update
from common_ranks import fork_ranks, gloo_job

rank = fork_ranks(2)
model, optimizer, x = gloo_job()
with model.join():
    for _ in range(50 - 10 * rank):
        update(model, optimizer, x)
dist.barrier()
dist.destroy_process_group()

# Expect: nothing
