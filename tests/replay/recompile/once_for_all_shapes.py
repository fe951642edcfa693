"""By default torch.compile compiles once more, for any batch size."""

import torch
from common import cpu_job

model, optimizer, x = cpu_job()
compiled = torch.compile(model, backend="aot_eager")
for step in range(60):
    compiled(x[: 256 + step % 7]).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()

# Expect: nothing
