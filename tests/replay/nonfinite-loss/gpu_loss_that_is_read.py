"""A loss on the GPU becomes NaN in step 11, which shows when the job itself reads it."""

import torch
from common import gpu_job

SETUP = {"gpu": {}}

model, optimizer, x = gpu_job()
for step in range(30):
    loss = model(x).sum().view(())
    loss.data = torch.tensor(float("nan") if step >= 10 else 1.0).cuda()  # the stand-in computes nothing
    loss.item()
    loss.backward()
    optimizer.step()

# Expect: error[nonfinite-loss]
# Mentions: NaN
# Mentions: error[nonfinite-loss]: steps 11-
