"""A late rank under Accelerate and torchrun."""

import time

import torch
import torch.distributed as dist
from accelerate import Accelerator
from common import update
from common_ranks import Layer

SETUP = {"ranks": 2}

accelerator, layer = Accelerator(cpu=True), Layer(8, 8)
model, optimizer = accelerator.prepare(layer, torch.optim.SGD(layer.parameters(), lr=1e-3))
for _ in range(25):
    update(model, optimizer, torch.ones(4, 8))
    time.sleep(0.1 * accelerator.process_index)  # culprit
dist.destroy_process_group()

# Expect: warning[straggler]
# Mentions: rank 1 comes late
# Mentions: on 2 ranks
