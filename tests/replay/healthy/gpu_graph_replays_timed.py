"""Each step is one replay of a CUDA graph. Kernel times are always taken."""

import torch
from common import gpu_job, update

SETUP = {"gpu": {"kernel_us": "gemm=20000"}, "env": {"STALLWATCH_GPU": "always"}}

model, optimizer, x = gpu_job()
for _ in range(2):
    update(model, optimizer, x)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    loss = update(model, optimizer, x)
for _ in range(25):
    graph.replay()
    loss.item()

# Expect: nothing
# Mentions: 27 steps
# Never mentions: after a CUDA graph is made
