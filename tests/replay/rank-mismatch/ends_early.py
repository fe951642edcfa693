"""Rank 1 runs out of data and exits, so that rank 0 fails. The rank that ended is named, not the one that failed."""

import torch.distributed as dist
from common import update
from common_ranks import gloo_job

SETUP = {"ranks": 2, "rendezvous": ["--standalone", "--monitor_interval=3"], "status": 1}

dist.init_process_group("gloo")
model, optimizer, x = gloo_job()
for _ in range(11 - dist.get_rank()):
    update(model, optimizer, x)

# Expect: error[rank-mismatch]
# Mentions: error[rank-mismatch]: rank 1,
# Mentions: rank 1 ended after 10 steps
