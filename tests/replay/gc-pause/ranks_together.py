"""Each rank collects in every fourth step, and both in the same one, so the pauses do not add up."""

import gc

import torch.distributed as dist
from common import update
from common_ranks import fork_ranks, job_sized_by_collection

SETUP = {"env": {"STALLWATCH_IGNORE": "cpu-contention"}}

rank = fork_ranks(2)
model, optimizer, x = job_sized_by_collection()
for step in range(20):
    update(model, optimizer, x)
    if step % 4 == 0:
        gc.collect()
dist.destroy_process_group()

# Expect: note[gc-pause]
# Never mentions: different ranks
