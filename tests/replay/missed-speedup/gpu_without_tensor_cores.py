"""A GPU of capability 7.5 may have no tensor cores, and this one is not known by its name."""

import torch
from common import mlp, running

SETUP = {"gpu": {"capability": 7.5}}

model, x = mlp(4096).cuda(), torch.ones(8192, 4096, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for _ in running():
    optimizer.zero_grad()
    loss = model(x).sum()
    loss.backward()
    optimizer.step()
    loss.item()

# Expect: nothing
