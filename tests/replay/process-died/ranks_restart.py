"""Rank 1 is killed, and torchrun starts both ranks again. The death belongs to the first attempt."""

import os
import signal

import torch.distributed as dist
from common import update
from common_ranks import gloo_job, meet_by_file

SETUP = {"ranks": 2, "rendezvous": ["--standalone", "--max_restarts=1"]}

attempt, rank = os.environ["TORCHELASTIC_RESTART_COUNT"], int(os.environ["RANK"])
meet_by_file(rank, name=f"store{attempt}")
model, optimizer, x = gloo_job()
for step in range(10):
    update(model, optimizer, x)
    if (rank, step, attempt) == (1, 4, "0"):
        os.kill(os.getpid(), signal.SIGKILL)
dist.destroy_process_group()

# Expect: error[process-died]
# Mentions: error[process-died]: rank 1,
