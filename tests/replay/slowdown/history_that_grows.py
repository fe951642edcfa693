"""A line in forward works on a tensor that grows with every step."""

import torch
from common import cpu_job, running

model, optimizer, x = cpu_job()
history = torch.randn(1, 4096)
for _ in running(9):
    loss = model(x[:192]).square().mean()
    history = torch.cat([history, history[-1:].expand(8, -1)]).sin().cos().sinc()  # culprit
    loss.backward()
    optimizer.step()

# Expect: warning[slowdown]
# Mentions: forward grew most
