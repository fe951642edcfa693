"""Forward and backward run inside the optimizer, as under Lightning, and with checkpointing. All is well."""

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

blocks = [nn.Sequential(nn.Linear(512, 1024), nn.GELU(), nn.Linear(1024, 512), nn.LayerNorm(512)) for _ in range(4)]
optimizer = torch.optim.AdamW(nn.ModuleList(blocks).parameters())
x = torch.randn(512, 512)


def closure() -> float:
    optimizer.zero_grad()
    hidden: Tensor = x
    for block in blocks:
        hidden = checkpoint(block, hidden, use_reentrant=False)
    loss = (hidden - x).square().mean()
    loss.backward()
    return loss.item()


for _ in range(40):
    optimizer.step(closure)
