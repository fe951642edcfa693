"""The host queues 300 replays of a whole step in a few milliseconds, and waits for them only at the end."""

import torch
from common import gpu_job, update

SETUP = {"gpu": {"kernel_us": "gemm=2000"}}

model, optimizer, x = gpu_job()
for _ in range(2):
    update(model, optimizer, x)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    update(model, optimizer, x)
for _ in range(300):
    graph.replay()
torch.cuda.synchronize()

# Expect: nothing
# Mentions: nothing is wrong; the GPU sets the pace
# Mentions: step    10 ms
