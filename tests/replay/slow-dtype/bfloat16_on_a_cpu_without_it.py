"""Autocast on a processor that has no instructions for bfloat16."""

import torch
from common import mlp, running

SETUP = {"env": {"ONEDNN_MAX_CPU_ISA": "AVX2"}}

model, x = mlp(256), torch.randn(384, 256)
optimizer = torch.optim.AdamW(model.parameters())
for _ in running():
    optimizer.zero_grad()
    with torch.autocast("cpu", torch.bfloat16):
        output = model(x)  # culprit
    output.float().square().mean().backward()
    optimizer.step()

# Expect: warning[slow-dtype]
# Gain: 13.5
