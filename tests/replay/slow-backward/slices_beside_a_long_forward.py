"""Forward is so long that backward is in proportion to it, yet the slices take much of the step."""

import time

import torch
from common import compute, running

layer, x = torch.nn.Linear(256, 256), torch.randn(16, 256, 256)
optimizer, backward_s = torch.optim.SGD(layer.parameters(), lr=1e-3), 0
for _ in running():
    gates, state = layer(x), 0
    for t in range(256):
        state = 0.9 * state + gates[:, t]  # culprit
    compute(backward_s / 2)
    began = time.monotonic()
    state.sum().backward()
    backward_s = time.monotonic() - began
    optimizer.step()

# Expect: warning[slow-backward]
# Mentions: slice once with `unbind`
