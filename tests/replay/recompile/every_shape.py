"""With `dynamic=False`, torch.compile compiles again for each of seven batch sizes."""

import torch
from common import cpu_job

model, optimizer, x = cpu_job()
compiled = torch.compile(model, backend="aot_eager", dynamic=False)
for step in range(60):
    compiled(x[: 256 + step % 7]).square().mean().backward()  # culprit
    optimizer.step()
    optimizer.zero_grad()

# Expect: warning[recompile]
# Mentions: 6 steps after the first have compiled again
# Mentions: size mismatch
