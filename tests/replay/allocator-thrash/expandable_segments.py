"""The loop empties PyTorch's cache, which with expandable segments unmaps memory and never calls cudaFree."""

import torch
from common import gpu_job, running, update

SETUP = {"gpu": {"malloc_us": 20000}, "env": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}}

model, optimizer, x = gpu_job()
for _ in running(3):
    scratch = torch.empty(8 << 20, device="cuda")
    update(model, optimizer, x)
    del scratch
    torch.cuda.empty_cache()  # culprit

# Expect: warning[allocator-thrash]
# Mentions: remove `torch.cuda.empty_cache()`
