"""The loss turns NaN for good, and a guard skips backward from then on."""

import torch
from common import cpu_job, running

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

model, optimizer, x = cpu_job()
for step in running(5.5):
    optimizer.zero_grad()
    loss = model(x * (1 if step < 40 else float("nan"))).square().mean()  # culprit
    if not torch.isfinite(loss):
        continue
    loss.backward()
    optimizer.step()

# Expect: error[no-updates]
# Mentions: stallwatch: 40 steps in
# Mentions: what skips `backward()`
