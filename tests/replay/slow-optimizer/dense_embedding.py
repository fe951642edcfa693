"""A table of 200,000 rows gets a dense gradient, though a step looks up 2,048 of them."""

import torch
from common import mlp, running
from torch import nn

items, tower = nn.Embedding(200_000, 64), mlp(64)
optimizer = torch.optim.Adam([*items.parameters(), *tower.parameters()])
for _ in running():
    optimizer.zero_grad()
    rows = items(torch.randint(200_000, (256, 8)))  # culprit
    tower(rows).square().mean().backward()
    optimizer.step()

# Expect: warning[slow-optimizer]
# Mentions: a step looks up 2,048 of its 200,000 rows
# Gain: 23
