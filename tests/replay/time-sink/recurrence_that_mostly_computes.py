"""A recurrent cell has small operators between its products, and a CPU has no fused kernel for it."""

import torch
from common import running
from torch import nn

cell, x = nn.GRUCell(96, 192), torch.randn(28, 100, 96)
optimizer = torch.optim.SGD(cell.parameters(), lr=1e-3)
for _ in running(4):
    optimizer.zero_grad()
    state = torch.zeros(28, 192)
    for t in range(100):
        state = cell(x[:, t], state)  # culprit
    state.square().mean().backward()
    optimizer.step()

# Expect: note[time-sink]
# Mentions: the loop's large operators take
