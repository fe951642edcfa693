"""The GPU of rank 1 is half as fast, which shows in how short its NCCL kernels are."""

import torch.distributed as dist
from common import update
from common_ranks import fork_ranks, nccl_job

SETUP = {"gpu": {"kernel_us": "gemm=20000", "slowdown_rank1": 2}}

fork_ranks(2, "nccl")
model, optimizer, x = nccl_job()
for _ in range(25):
    update(model, optimizer, x).item()
dist.destroy_process_group()

# Expect: warning[straggler]
# Mentions: rank 1 comes late
# Mentions: the GPU of rank 1 computes for
