"""Rank 1 hangs. Rank 0 waits in a collective that a CUDA graph replays, which is not seen, and is not blamed."""

import threading

import torch
import torch.distributed as dist
from common import gpu_job, update
from common_ranks import fork_ranks

SETUP = {"gpu": {}, "env": {"STALLWATCH_STUCK_AFTER": 3}, "kill_at": "stallwatch: error["}

rank = fork_ranks(2, "nccl")
model, optimizer, x = gpu_job()
with torch.cuda.stream(torch.cuda.Stream()):
    for _ in range(3):
        dist.all_reduce(update(model, optimizer, x).detach())
torch.cuda.synchronize()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    loss = update(model, optimizer, x).detach()
    dist.all_reduce(loss)
for step in range(20):
    graph.replay()
    loss.item()
    if (rank, step) == (1, 10):
        threading.Event().wait()  # culprit

# Expect: error[stuck-step]
# Mentions: error[stuck-step]: rank 1,
