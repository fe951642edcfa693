"""Only rank 0 broadcasts. It then fills its GPU's queue, and spins in launches of cuBLAS that no wrapper sees."""

import torch
import torch.distributed as dist
from common import update
from common_ranks import fork_ranks, nccl_job

SETUP = {"gpu": {}, "env": {"STALLWATCH_STUCK_AFTER": 3}, "kill_at": "stallwatch: error["}

rank = fork_ranks(2, "nccl")
model, optimizer, x = nccl_job()
for _ in range(5):
    update(model, optimizer, x).item()
if rank == 0:
    dist.broadcast(x, 0)
    for _ in range(5000):
        torch.mm(x, x.T)
dist.barrier()

# Expect: error[rank-mismatch]
# Mentions: broadcast
