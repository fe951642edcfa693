"""Two ranks on Gloo share the machine's only GPU."""

import torch.distributed as dist
from common import gpu_job, update
from common_ranks import fork_ranks

SETUP = {"gpu": {"kernel_us": "gemm=20000", "count": 1}}

fork_ranks(2)
model, optimizer, x = gpu_job()
for _ in range(30):
    update(model, optimizer, x).item()
    dist.barrier()
dist.destroy_process_group()

# Expect: nothing
