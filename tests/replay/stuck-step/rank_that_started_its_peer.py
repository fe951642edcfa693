"""Rank 0 has forked its peer, and hangs. It is not a parent that waits for a sweep."""

import os
import time

import torch
from common_idle import trial

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}


def hang():
    time.sleep(1000)  # culprit


rank = int(os.fork() == 0)
torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
trial(0.5, torch.distributed.barrier if rank else hang)

# Expect: error[stuck-step]
