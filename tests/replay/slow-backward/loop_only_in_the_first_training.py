"""The first model slices in a loop, and the second does not. The first one's profile must not be held against it."""

import torch
from common import mlp, running

x = torch.randn(256, 512)
for slices in (True, False):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for _ in running(5 if slices else 3):
        optimizer.zero_grad()
        output = model(x)
        if slices:
            output = torch.stack([output[row] for row in range(256) for _ in range(4)])  # culprit
        output.square().mean().backward()
        optimizer.step()

# Expect: warning[slow-backward]
# Mentions: warning[slow-backward]: steps 2-
