"""The table is also the output layer, so its gradient is dense in any case."""

import torch
from common import running
from torch import nn

words = nn.Embedding(100_000, 64)
optimizer = torch.optim.Adam(words.parameters())
for _ in running(3):
    optimizer.zero_grad()
    (words(torch.randint(100_000, (16,))) @ words.weight.t()).square().mean().backward()
    optimizer.step()

# Expect: nothing
