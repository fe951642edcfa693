"""Each of 2,000 prompts is a tensor of its own."""

import torch
from common import mlp, running
from torch import nn

prompts, model = [nn.Parameter(torch.randn(256)) for _ in range(2000)], mlp(256)
optimizer = torch.optim.AdamW([*prompts, *model.parameters()])
for _ in running():
    optimizer.zero_grad()
    model(torch.stack(prompts)).square().mean().backward()
    optimizer.step()  # culprit

# Expect: warning[slow-optimizer]
# Mentions: updates 2,004 tensors one by one
# Gain: 1.85
