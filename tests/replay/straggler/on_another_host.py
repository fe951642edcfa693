"""The late rank is on the second of two hosts, whose clocks differ by a day. Only the server can compare them."""

import time

import torch.distributed as dist
from common import update
from common_ranks import gloo_job

SETUP = {"server": True}

dist.init_process_group("gloo")
model, optimizer, x = gloo_job()
for _ in range(45):
    update(model, optimizer, x)
    time.sleep(0.1 * dist.get_rank())  # culprit
dist.destroy_process_group()

# Expect: warning[straggler]
# Mentions: warning[straggler]: rank 1,
# Mentions: rank 1 is on beta
