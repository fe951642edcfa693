"""The backward of wide layers writes whole gradients, so for one sample it rightly takes many times forward."""

import torch
from common import mlp, running, update

model, x = mlp(2048), torch.randn(1, 2048)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for _ in running():
    update(model, optimizer, x)

# Expect: nothing
