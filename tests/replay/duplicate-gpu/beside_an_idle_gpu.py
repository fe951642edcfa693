"""Two ranks on Gloo both use GPU 0, while GPU 1 is idle."""

import torch.distributed as dist
from common import gpu_job, update
from common_ranks import fork_ranks

SETUP = {"gpu": {"kernel_us": "gemm=20000"}}

fork_ranks(2)
model, optimizer, x = gpu_job()
for _ in range(30):
    update(model, optimizer, x).item()
    dist.barrier()
dist.destroy_process_group()

# Expect: warning[duplicate-gpu]
# Mentions: ranks 0, 1 use the same GPU, cuda:0
# Mentions: while no rank uses another
