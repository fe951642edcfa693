"""Compiling a model and its optimizer takes far longer than any step, and is no stall."""

import torch
from common import cpu_job

model, _, x = cpu_job()
optimizer = torch.optim.Adam(model.parameters())
compiled, step = torch.compile(model, backend="aot_eager"), torch.compile(optimizer.step, backend="eager")
for _ in range(70):
    (compiled(x) - x).square().mean().backward()
    step()
    optimizer.zero_grad()

# Expect: nothing
# Mentions: stallwatch: 70 steps in
