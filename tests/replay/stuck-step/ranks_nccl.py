"""Rank 1 hangs. Rank 0, which waits for its GPU, is not blamed."""

import threading

from common import update
from common_ranks import fork_ranks, nccl_job

SETUP = {"gpu": {}, "env": {"STALLWATCH_STUCK_AFTER": 3}, "kill_at": "stallwatch: error["}

rank = fork_ranks(2, "nccl")
model, optimizer, x = nccl_job()
for step in range(10):
    update(model, optimizer, x).item()
    if (rank, step) == (1, 5):
        threading.Event().wait()  # culprit

# Expect: error[stuck-step]
# Mentions: error[stuck-step]: rank 1,
# Mentions: rank 0 waits in all_reduce
# Mentions: NCCL group of 2
