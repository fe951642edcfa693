"""The loader slices a tensor for each sample, which does not make the loop over it a loop of tiny operators."""

import torch
from common import running
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

model = nn.Sequential(*[layer for _ in range(30) for layer in (nn.LayerNorm(64), nn.Linear(64, 64))])
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
loader = DataLoader(TensorDataset(torch.randn(6400, 64), torch.randint(10, (6400,))), batch_size=64)
for _ in running(5, steps=2):
    for x, y in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

# Expect: nothing
