"""Gradient accumulation without `no_sync`, where the gradients are so small that reducing them costs nothing."""

import torch.distributed as dist
from common_ranks import fork_ranks, gloo_job

fork_ranks(2)
model, optimizer, x = gloo_job()
for _ in range(22):
    for _ in range(3):
        model(x).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()

# Expect: nothing
