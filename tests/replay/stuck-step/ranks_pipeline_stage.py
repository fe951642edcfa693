"""The first stage of a pipeline hangs, and the two behind it wait to receive."""

import threading

import torch.distributed as dist
from common import update
from common_ranks import fork_ranks, gloo_job

SETUP = {"kill_at": "stallwatch: error["}

rank = fork_ranks(3)
model, optimizer, x = gloo_job()
for step in range(10):
    if rank > 0:
        dist.recv(x, rank - 1)
    if (rank, step) == (0, 5):
        threading.Event().wait()  # culprit
    if rank < 2:
        dist.send(x, rank + 1)
    update(model.module, optimizer, x)

# Expect: error[stuck-step]
# Mentions: error[stuck-step]: rank 0,
# Mentions: ranks 1, 2 wait in receive
