"""A late rank under `FullyShardedDataParallel`."""

import time

import torch
import torch.distributed as dist
from common import mlp, update
from common_ranks import fork_ranks
from torch.distributed.fsdp import FullyShardedDataParallel

SETUP = {"gpu": {}}

rank = fork_ranks(2, "nccl")
model = FullyShardedDataParallel(mlp(64).cuda())
optimizer, x = torch.optim.SGD(model.parameters(), lr=1e-3), torch.ones(32, 64, device="cuda")
for _ in range(35):
    update(model, optimizer, x).item()
    if rank == 1:
        time.sleep(0.1)  # culprit
dist.destroy_process_group()

# Expect: warning[straggler]
# Mentions: rank 1 comes late
# Mentions: 35 steps
