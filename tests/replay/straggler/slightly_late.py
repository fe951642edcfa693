"""Rank 1 is late in every step, by too little to matter."""

import time

import torch.distributed as dist
from common import update
from common_ranks import fork_ranks, gloo_job

rank = fork_ranks(2)
model, optimizer, x = gloo_job()
for _ in range(70):
    update(model, optimizer, x)
    time.sleep(0.003 * rank)
dist.destroy_process_group()

# Expect: nothing
