"""Rank 1 is killed, and its launcher leaves rank 0 waiting. The death is listed before the wait."""

import os
import signal

from common import update
from common_ranks import fork_ranks, nccl_job

SETUP = {"gpu": {}, "env": {"STALLWATCH_STUCK_AFTER": 3}, "kill_at": "rank 1 is dead, and rank 0 has waited"}

rank = fork_ranks(2, "nccl")
model, optimizer, x = nccl_job()
for step in range(10):
    update(model, optimizer, x).item()
    if (rank, step) == (1, 5):
        os.kill(os.getpid(), signal.SIGKILL)

# Expect: error[process-died], error[stuck-step]
# Mentions: error[process-died]: rank 1,
# Mentions: rank 1 is dead, and rank 0 has waited
