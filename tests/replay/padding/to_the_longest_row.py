"""Rows of random lengths are padded to the longest, and so are about half padding."""

import torch
from common import running
from torch import nn

model = nn.Sequential(nn.Embedding(1000, 128), nn.TransformerEncoderLayer(128, 4, 512, dropout=0, batch_first=True))
optimizer = torch.optim.AdamW(model.parameters())
for _ in running(7):
    rows = [torch.randint(1, 1000, (length,)) for length in torch.randint(8, 129, (32,)).tolist()]
    optimizer.zero_grad()
    model(nn.utils.rnn.pad_sequence(rows, batch_first=True)).square().mean().backward()
    optimizer.step()

# Expect: nothing
