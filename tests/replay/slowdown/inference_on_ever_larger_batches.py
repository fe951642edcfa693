"""Batches are sorted by size, so the model's own math grows. That may well be meant."""

import time

import torch
from common import mlp, running

model, x, started = mlp(), torch.randn(2048, 512), time.monotonic()
with torch.no_grad():
    for _ in running(9):
        model(x[: 128 + int(200 * (time.monotonic() - started))])

# Expect: note[slowdown]
# Mentions: if its inputs have grown
