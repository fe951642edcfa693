"""Attention over 2,048 tokens forms its scores in memory."""

import torch
from common import running
from torch import nn

SETUP = {"gpu": {"kernel_us": "softmax=6000"}}

heads = nn.Linear(1024, 3072, device="cuda", dtype=torch.bfloat16)
optimizer = torch.optim.SGD(heads.parameters(), lr=1e-3)
x = torch.ones(16, 2048, 1024, device="cuda", dtype=torch.bfloat16)
for _ in running():
    optimizer.zero_grad()
    query, key, value = heads(x).unflatten(-1, (3, 16, 64)).permute(2, 0, 3, 1, 4)
    loss = ((query @ key.transpose(-1, -2) / 8).softmax(-1) @ value).sum()  # culprit
    loss.backward()
    optimizer.step()
    loss.item()

# Expect: note[missed-speedup]
# Mentions: use `F.scaled_dot_product_attention`
