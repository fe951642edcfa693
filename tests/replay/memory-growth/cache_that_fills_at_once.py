"""Memory grows by more than the threshold within four steps, and then stays level."""

import torch
from common import cpu_job, running, update

SETUP = {"env": {"STALLWATCH_GROWTH_MIB": 50}}

model, optimizer, x = cpu_job()
kept = []
for step in running(6, 100):
    update(model, optimizer, x)
    if 70 <= step < 74:
        kept.append(torch.ones(1 << 23))

# Expect: nothing
