"""The machine has a GPU, and the model was never moved to it."""

import torch
from common import mlp, running, update

SETUP = {"gpu": {}}

model, x = mlp(), torch.ones(256, 512)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for _ in running(2):
    update(model, optimizer, x).item()

# Expect: warning[cpu-fallback]
# Mentions: this machine has a GPU
# Mentions: no kernel was launched
