"""The weights are updated by hand."""

import torch
from common_phases import Net

model = Net()
for _ in range(10):
    model(torch.ones(1, 4)).sum().backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight -= 0.01 * weight.grad
            weight.grad = None

# Expect: nothing
# Mentions: stallwatch: 10 steps in
