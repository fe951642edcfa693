"""The loss is finite, but a gradient is not, so the GradScaler never updates."""

import torch
from common import cpu_job

model, optimizer, x = cpu_job()
scaler = torch.amp.GradScaler("cpu")
model[0].bias.register_hook(lambda gradient: gradient / 0)
for _ in range(40):
    optimizer.zero_grad()
    scaler.scale(model(x).mean()).backward()
    scaler.step(optimizer)
    scaler.update()

# Expect: error[nonfinite-loss]
# Mentions: the GradScaler has skipped 40 updates in a row
