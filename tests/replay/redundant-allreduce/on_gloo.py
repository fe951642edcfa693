"""Gradient accumulation without `no_sync`, on Gloo. The hook stands for a slow link."""

import torch
import torch.distributed as dist
from common import compute
from common_ranks import fork_ranks
from torch import nn


def slow_link(_, bucket):
    works = [dist.all_reduce(bucket.buffer().clone(), async_op=True) for _ in range(2)]
    return works[-1].get_future().then(lambda done: done.value()[0])


fork_ranks(2)
model = nn.parallel.DistributedDataParallel(nn.Embedding(1 << 16, 64))
model.register_forward_hook(lambda *_: compute(0.025))
model.register_comm_hook(None, slow_link)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for _ in range(14):
    for _ in range(4):
        model(torch.arange(4)).sum().backward()  # culprit
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()

# Expect: warning[redundant-allreduce]
# Mentions: 4 times for each update
# Mentions: no_sync
