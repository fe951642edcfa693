"""Rank 3 hangs. Rank 2 waits for it in one group, and the others wait in other groups. Only rank 3 is blamed."""

import threading

import torch
import torch.distributed as dist
from common_ranks import fork_ranks
from torch import nn

SETUP = {"kill_at": "stallwatch: error["}

rank = fork_ranks(4)
tensor_group = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
data_group = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])][rank % 2]
model = nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for step in range(10):
    if (rank, step) == (3, 5):
        threading.Event().wait()  # culprit
    hidden = model(torch.ones(8))
    dist.all_reduce(hidden.detach(), group=tensor_group)
    hidden.sum().backward()
    dist.all_reduce(model.weight.grad, group=data_group)
    optimizer.step()

# Expect: error[stuck-step]
# Mentions: error[stuck-step]: rank 3,
# Mentions: rank 2 waits in all_reduce
# Mentions: ranks 0, 1 wait in all_reduce
# Mentions: for ranks 2, 3
