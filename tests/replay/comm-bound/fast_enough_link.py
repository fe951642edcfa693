"""Reducing 4 MiB of gradients takes 4 ms, beside 100 ms of computing."""

import torch.distributed as dist
from common import update
from common_ranks import fork_ranks, nccl_job

SETUP = {"gpu": {"kernel_us": "gemm=20000", "link_gb_s": 1}}

fork_ranks(2, "nccl")
model, optimizer, x = nccl_job(width=512)
for _ in range(35):
    update(model, optimizer, x).item()
dist.destroy_process_group()

# Expect: nothing
# Mentions: communication takes
