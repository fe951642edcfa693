"""Only rank 0 reads the loss. Rank 1 runs ahead of its GPU and seems never to wait, yet is not late."""

import torch
import torch.distributed as dist
from common import update
from common_ranks import fork_ranks, nccl_job

SETUP = {"gpu": {"kernel_us": "gemm=6000"}}

rank = fork_ranks(2, "nccl")
model, optimizer, x = nccl_job()
for _ in range(150):
    loss = update(model, optimizer, x)
    if rank == 0:
        loss.item()
torch.cuda.synchronize()
dist.destroy_process_group()

# Expect: nothing
