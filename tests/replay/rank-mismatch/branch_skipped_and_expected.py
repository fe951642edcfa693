"""One batch of rank 1 skips a head, which DistributedDataParallel has been told to expect."""

import torch
import torch.distributed as dist
from common_ranks import Detector, fork_ranks
from torch import nn

rank = fork_ranks(2)
model = nn.parallel.DistributedDataParallel(Detector(), find_unused_parameters=True)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for step in range(10):
    optimizer.zero_grad()
    loss = model(torch.ones(4096, 256), has_boxes=(step, rank) != (6, 1))
    loss.backward()
    optimizer.step()
    dist.barrier()
dist.destroy_process_group()

# Expect: nothing
