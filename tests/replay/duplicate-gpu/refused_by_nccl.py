"""Both ranks choose GPU 0, and NCCL refuses."""

import os

import torch
import torch.distributed as dist
from common_ranks import nccl_job

SETUP = {"gpu": {}, "ranks": 2, "status": 1}

os.environ["LOCAL_RANK"] = "0"  # so that PyTorch, too, expects this GPU
torch.cuda.set_device(0)
dist.init_process_group("nccl")
nccl_job()

# Expect: error[duplicate-gpu]
# Mentions: ranks 0, 1 use the same GPU, cuda:0
# Mentions: which NCCL refuses
# Mentions: set_device
