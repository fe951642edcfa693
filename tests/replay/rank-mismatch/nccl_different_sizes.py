"""The ranks reduce tensors of different sizes."""

import torch
import torch.distributed as dist
from common import update
from common_ranks import fork_ranks, nccl_job

SETUP = {"gpu": {}, "env": {"STALLWATCH_STUCK_AFTER": 3}, "kill_at": "stallwatch: error["}

rank = fork_ranks(2, "nccl")
model, optimizer, x = nccl_job()
for _ in range(5):
    update(model, optimizer, x).item()
dist.all_reduce(torch.ones(1024 << rank, device="cuda"))  # culprit
torch.cuda.synchronize()

# Expect: error[rank-mismatch]
# Mentions: all_reduce of 4.0 KiB
# Mentions: all_reduce of 8.0 KiB
