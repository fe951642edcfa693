"""A step whose update the GradScaler skips is still a step."""

import torch
from common_phases import Net, SlowSgd

model = Net()
optimizer = SlowSgd(model)
scaler = torch.amp.GradScaler("cpu")
for n in range(10):
    optimizer.zero_grad()
    scaler.scale(model(torch.ones(1, 4)).sum()).backward()
    if n % 3 == 0:
        model.weight.grad.fill_(float("inf"))
    scaler.step(optimizer)
    scaler.update()

# Expect: nothing
# Mentions: stallwatch: 10 steps in
