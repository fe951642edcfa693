"""Large float32 products keep a GPU busy whose tensor cores idle."""

import torch
from common import mlp, running

SETUP = {"gpu": {}}

model, x = mlp(4096).cuda(), torch.ones(8192, 4096, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for _ in running():
    optimizer.zero_grad()
    loss = model(x).sum()  # culprit
    loss.backward()
    optimizer.step()
    loss.item()

# Expect: note[missed-speedup]
# Mentions: allow TF32
# Gain: 4.7
