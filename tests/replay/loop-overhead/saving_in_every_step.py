"""A checkpoint of 80 MiB in every step."""

import torch
from common import cpu_job, running, update

model, optimizer, x = cpu_job()
state = [torch.ones(1 << 20) for _ in range(20)]
for _ in running():
    update(model, optimizer, x)
    torch.save(state, "last.pt")  # culprit

# Expect: warning[loop-overhead]
# Mentions: saving takes
