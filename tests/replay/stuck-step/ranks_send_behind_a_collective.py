"""Rank 3 hangs. A send of rank 2 is queued behind its collective with rank 3, so ranks 0 and 1 wait too."""

import threading

import torch
import torch.distributed as dist
from common import update
from common_ranks import fork_ranks, nccl_job

SETUP = {"gpu": {"count": 4}, "env": {"STALLWATCH_STUCK_AFTER": 3}, "kill_at": "stallwatch: error["}

rank = fork_ranks(4, "nccl")
data_group = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
model, optimizer, x = nccl_job(width=8, group=data_group)
for step in range(10):
    if (rank, step) == (3, 5):
        threading.Event().wait()  # culprit
    if rank < 2:
        dist.send(x, rank + 2)
        dist.recv(x, rank + 2)
    else:
        dist.recv(x, rank - 2)
    update(model, optimizer, x)
    if rank >= 2:
        dist.send(x, rank - 2)
    torch.cuda.synchronize()

# Expect: error[stuck-step]
# Mentions: error[stuck-step]: rank 3,
