"""A small batch leaves the GPU idle, with no loop to blame."""

import torch
from common import running, update
from torch import nn

SETUP = {"gpu": {"launch_us": 100}}

model = nn.Sequential(*[layer for _ in range(20) for layer in (nn.Linear(64, 64), nn.GELU())]).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
x = torch.ones(8, 64, device="cuda")
for _ in running(2.5):
    update(model, optimizer, x)

# Expect: note[launch-bound]
# Mentions: the host sets the pace
# Mentions: raise the batch size
