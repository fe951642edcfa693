"""Each rank collects in every fourth step, which costs it little, but the two do so in different steps."""

import gc

import torch.distributed as dist
from common import update
from common_ranks import fork_ranks, job_sized_by_collection

SETUP = {"env": {"STALLWATCH_IGNORE": "cpu-contention"}}

rank = fork_ranks(2)
model, optimizer, x = job_sized_by_collection()
for step in range(20):
    update(model, optimizer, x)
    if step % 4 == 2 * rank:
        gc.collect()  # culprit
dist.destroy_process_group()

# Expect: warning[gc-pause]
# Mentions: different ranks in different steps
