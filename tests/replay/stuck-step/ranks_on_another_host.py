"""The rank that hangs is on the second of two hosts. The server names it, and the rank that waits for it."""

import threading

import torch.distributed as dist
from common import update
from common_ranks import gloo_job

SETUP = {"server": True, "kill_at": "error[stuck-step]"}

dist.init_process_group("gloo")
model, optimizer, x = gloo_job()
for step in range(40):
    update(model, optimizer, x)
    if (dist.get_rank(), step) == (1, 20):
        threading.Event().wait()  # culprit

# Expect: error[stuck-step]
# Mentions: error[stuck-step]: rank 1,
# Mentions: rank 0 waits in all_reduce
