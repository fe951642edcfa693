"""Rows of up to 64 tokens are padded to 256."""

import torch
from common import running
from torch import nn

model = nn.Sequential(nn.Embedding(1000, 128), nn.TransformerEncoderLayer(128, 4, 512, dropout=0, batch_first=True))
optimizer = torch.optim.AdamW(model.parameters())
for _ in running(7):
    ids = torch.randint(1, 1000, (16, 256)) * (torch.arange(256) < torch.randint(30, 65, (16, 1)))
    optimizer.zero_grad()
    model(ids).square().mean().backward()  # culprit
    optimizer.step()

# Expect: warning[padding]
# Mentions: pad each batch only to its longest row
# Gain: 4.7
