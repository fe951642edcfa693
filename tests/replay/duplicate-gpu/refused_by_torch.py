"""Both ranks choose GPU 0, and PyTorch refuses."""

import torch
import torch.distributed as dist
from common_ranks import nccl_job

SETUP = {"gpu": {}, "ranks": 2, "status": 1}

torch.cuda.set_device(0)
dist.init_process_group("nccl")
nccl_job()

# Expect: error[duplicate-gpu]
# Mentions: ranks 0, 1 use the same GPU, cuda:0
# Mentions: which PyTorch refuses
# Mentions: set_device
