"""Validation with neither a loader nor `no_grad` looks like one long forward pass, and gets only a note."""

import time

from common import cpu_job, update

model, optimizer, x = cpu_job()
for step in range(40):
    update(model, optimizer, x[:192])
    until = time.monotonic() + 1.5 * (step == 30)
    while time.monotonic() < until:
        model(x[:8]).sum().item()

# Expect: note[slow-step]
# Mentions: torch.no_grad()
