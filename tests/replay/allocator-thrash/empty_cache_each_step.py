"""The loop empties PyTorch's cache, so each step allocates its memory anew."""

import torch
from common import gpu_job, running, update

SETUP = {"gpu": {"malloc_us": 3000}, "env": {"STALLWATCH_GPU": "off"}}

model, optimizer, x = gpu_job()
for _ in running(3):
    scratch = [torch.empty(8 << 20, device="cuda") for _ in range(6)]
    update(model, optimizer, x)
    del scratch
    torch.cuda.empty_cache()  # culprit

# Expect: warning[allocator-thrash]
# Mentions: empty_cache
