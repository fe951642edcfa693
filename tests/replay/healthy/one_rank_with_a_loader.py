"""A plain job. The tests of reports read it, and compare it with data-starved/two_ranks."""

import torch
from common import mlp, update
from torch.utils.data import DataLoader

model = mlp(128)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for x in DataLoader(torch.ones(120, 128)):
    update(model, optimizer, x.expand(4096, -1))

# Expect: nothing
# Mentions: stallwatch: 120 steps in
