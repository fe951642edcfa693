"""The loop keeps a tensor from every step."""

import torch
from common import cpu_job, running, update

SETUP = {"env": {"STALLWATCH_GROWTH_MIB": 50}}

model, optimizer, x = cpu_job()
kept = []
for _ in running(6, 100):
    update(model, optimizer, x)
    kept.append(torch.ones(1 << 18))  # culprit

# Expect: warning[memory-growth]
# Mentions: the training process's memory grows
# Mentions: limit in
# Mentions: tensors pile up
