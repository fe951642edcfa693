"""Every batch has a new shape, and PyTorch empties its cache each time that cuDNN has tuned one."""

import torch
from common import running
from torch import nn

SETUP = {"gpu": {"malloc_us": 8000}}

torch.backends.cudnn.benchmark = True
model = nn.Conv1d(64, 64, 3).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
for step in running(3):
    optimizer.zero_grad()
    torch.empty(8 << 20, device="cuda")
    model(torch.ones(8, 64, 100 + step, device="cuda")).sum().backward()  # culprit
    optimizer.step()

# Expect: warning[allocator-thrash]
# Mentions: `torch.backends.cudnn.benchmark` tunes each new shape
# Never mentions: empty_cache
