"""Reducing 4 MiB of gradients takes 42 ms, twice as long as computing. One early send does not make it a pipeline."""

import torch.distributed as dist
from common import update
from common_ranks import fork_ranks, nccl_job

SETUP = {"gpu": {"kernel_us": "gemm=4000", "link_gb_s": 0.1}}

rank = fork_ranks(2, "nccl")
model, optimizer, x = nccl_job(width=512)
(dist.send if rank else dist.recv)(x, 1 - rank)
for _ in range(60):
    update(model, optimizer, x).item()
dist.destroy_process_group()

# Expect: warning[comm-bound]
# Mentions: warning[comm-bound]: ranks 0, 1,
# Mentions: 4.0 MiB
# Mentions: MiB/s
# Mentions: 2 GPUs do the work of
