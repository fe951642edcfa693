"""What the scenarios of several ranks share. Recordings name lines of this file, so add to its end."""

import os
import sys
import time

import torch
import torch._dynamo  # The first optimizer imports this. Forked ranks need not each pay for it.
import torch.distributed as dist
from common import mlp
from torch import nn


class Layer(nn.Linear):
    """Stands for 50 ms of computing, and takes no core, so that any machine can run several ranks evenly."""

    def forward(self, x):
        time.sleep(0.05)
        return super().forward(x)


def fork_ranks(count, backend="gloo"):
    """Returns once in each of `count` children, with its rank. The parent waits for them all, and exits."""
    for rank in range(count):
        if os.fork() == 0:
            os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
            if backend == "nccl":
                torch.cuda.set_device(rank)
            meet_by_file(rank, count, backend)
            return rank
    statuses = [os.wait()[1] for _ in range(count)]
    sys.exit(any(statuses))


def meet_by_file(rank, count=2, backend="gloo", name="store"):
    dist.init_process_group(backend, init_method=f"file://{os.getcwd()}/{name}", rank=rank, world_size=count)


def gloo_job():
    """Returns a model under DDP, its optimizer and a batch."""
    model = nn.parallel.DistributedDataParallel(Layer(8, 8))
    return model, torch.optim.SGD(model.parameters(), lr=1e-3), torch.ones(4, 8)


def nccl_job(width=64, group=None):
    """Returns the same for the GPU stand-in. At a width of 512, the gradients are 4 MiB."""
    devices = [torch.cuda.current_device()]
    model = nn.parallel.DistributedDataParallel(mlp(width).cuda(), device_ids=devices, process_group=group)
    return model, torch.optim.SGD(model.parameters(), lr=1e-3), torch.ones(32, width, device="cuda")
