"""The two ranks take turns to be late."""

import time

import torch.distributed as dist
from common import update
from common_ranks import fork_ranks, gloo_job

rank = fork_ranks(2)
model, optimizer, x = gloo_job()
model.module.register_forward_hook(lambda *_: time.sleep(0.25 * (step % 2 == rank)))  # culprit
for step in range(16):  # noqa: B007
    update(model, optimizer, x)
dist.destroy_process_group()

# Expect: warning[straggler]
# Mentions: warning[straggler]: ranks 0, 1,
# Mentions: a different rank
