"""Gradient accumulation without `no_sync` over a slow link. That explains `comm-bound`, which is not alerted."""

import torch.distributed as dist
from common_ranks import fork_ranks, nccl_job

SETUP = {"gpu": {"kernel_us": "gemm=4000", "link_gb_s": 0.1}}

fork_ranks(2, "nccl")
model, optimizer, x = nccl_job(width=512)
for _ in range(24):
    for _ in range(3):
        loss = model(x).sum()
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
dist.destroy_process_group()

# Expect: warning[redundant-allreduce]
# Mentions: 3 times
