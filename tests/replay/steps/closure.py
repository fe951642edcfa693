"""Forward and backward run inside the optimizer's step, and are not the optimizer's time."""

import torch
from common_phases import Net, SlowSgd


def closure():
    optimizer.zero_grad()
    loss = model(torch.ones(1, 4)).sum()
    loss.backward()
    return loss


model = Net()
optimizer = SlowSgd(model)
for _ in range(10):
    optimizer.step(closure)

# Expect: nothing
# Mentions: stallwatch: 10 steps in
