"""TF32 is on, by the setting whose older getter throws, so only mixed precision is left to advise."""

import torch
from common import mlp, running

SETUP = {"gpu": {}}

torch.backends.cuda.matmul.fp32_precision = "tf32"
model, x = mlp(4096).cuda(), torch.ones(8192, 4096, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for _ in running():
    optimizer.zero_grad()
    loss = model(x).sum()  # culprit
    loss.backward()
    optimizer.step()
    loss.item()

# Expect: note[missed-speedup]
# Mentions: use mixed precision
# Never mentions: allow TF32
