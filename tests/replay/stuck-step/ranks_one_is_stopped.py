"""A signal stops rank 1, and rank 0 waits for it."""

import os
import signal

from common import update
from common_ranks import fork_ranks, gloo_job

SETUP = {"kill_at": "stallwatch: error["}

rank = fork_ranks(2)
model, optimizer, x = gloo_job()
for step in range(10):
    update(model, optimizer, x)
    if (rank, step) == (1, 5):
        os.kill(os.getpid(), signal.SIGSTOP)

# Expect: error[stuck-step]
# Mentions: error[stuck-step]: rank 1,
# Mentions: rank 1 is stopped
# Mentions: kill -CONT
