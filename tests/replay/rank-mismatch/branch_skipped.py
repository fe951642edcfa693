"""One batch of rank 1 skips a head, so that rank reduces nothing, and goes on to the barrier after the step."""

import torch
import torch.distributed as dist
from common_ranks import Detector, fork_ranks
from torch import nn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "stallwatch: error["}

rank = fork_ranks(2)
model = nn.parallel.DistributedDataParallel(Detector())
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for step in range(10):
    optimizer.zero_grad()
    loss = model(torch.ones(4096, 256), has_boxes=(step, rank) != (6, 1))
    loss.backward()
    optimizer.step()
    dist.barrier()
dist.destroy_process_group()

# Expect: error[rank-mismatch]
# Mentions: rank 1 left some parameters unused
# Mentions: find_unused_parameters=True
