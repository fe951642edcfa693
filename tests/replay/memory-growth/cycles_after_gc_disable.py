"""The garbage collector is off, and each step leaves a tensor in a reference cycle."""

import gc

import torch
from common import cpu_job, running, update

SETUP = {"env": {"STALLWATCH_GROWTH_MIB": 40}}

gc.disable()
model, optimizer, x = cpu_job()
for _ in running(6):
    update(model, optimizer, x)
    cycle = [torch.ones(1 << 18)]  # culprit
    cycle.append(cycle)

# Expect: warning[memory-growth]
# Mentions: `gc.disable()` has been called
