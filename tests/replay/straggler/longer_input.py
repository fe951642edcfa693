"""Rank 1 computes for longer in forward. No other finding explains that, yet the line is named."""

import time

import torch.distributed as dist
from common import update
from common_ranks import fork_ranks, gloo_job


def longer_input(*_):
    until = time.monotonic() + 0.1 * rank
    while time.monotonic() < until:  # culprit
        pass  # culprit


rank = fork_ranks(2)
model, optimizer, x = gloo_job()
model.module.register_forward_hook(longer_input)
for _ in range(30):
    update(model, optimizer, x)
dist.destroy_process_group()

# Expect: warning[straggler]
# Mentions: rank 1 comes late
# Mentions: in forward
