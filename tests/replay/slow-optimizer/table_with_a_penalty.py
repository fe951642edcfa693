"""The loss has a penalty on the whole table, so `sparse=True` would not make its gradient sparse."""

import torch
from common import mlp, running
from torch import nn

items, tower = nn.Embedding(100_000, 64), mlp(64)
optimizer = torch.optim.Adam([*items.parameters(), *tower.parameters()])
for _ in running(3):
    optimizer.zero_grad()
    (tower(items(torch.randint(100_000, (256,)))).square().mean() + items.weight.square().sum()).backward()
    optimizer.step()

# Never mentions: sparse
# Expect: nothing
