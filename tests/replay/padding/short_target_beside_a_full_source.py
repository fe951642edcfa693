"""A source and a target have one length. The target is mostly padding, but the source has none."""

import torch
from common import running
from torch import nn

words, model = nn.Embedding(500, 96), nn.Transformer(96, 4, 3, 1, 384, dropout=0, batch_first=True)
optimizer = torch.optim.SGD([*words.parameters(), *model.parameters()], lr=1e-6)
for _ in running(7):
    source, target = torch.randint(1, 500, (2, 8, 128))
    optimizer.zero_grad()
    model(words(source), words(target * (torch.arange(128) < 16))).square().mean().backward()
    optimizer.step()

# Expect: nothing
