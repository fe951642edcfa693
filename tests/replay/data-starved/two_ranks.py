"""Both ranks wait for batches. The tests of reports read it, so the line to blame holds markup and an escape code."""

import importlib
from pathlib import Path

import torch
from common import mlp, update
from torch.utils.data import DataLoader

SETUP = {"ranks": 2}

SAMPLES = """
import time

class Samples(list):
    def __getitem__(self, index):
        time.sleep(0.2)  # </title></code><img src=x onerror=alert(1)><script>alert(2)</script>|```\x1b[2J
        return super().__getitem__(index)
"""

torch.distributed.init_process_group("gloo")
if torch.distributed.get_rank() == 0:
    Path("samples.py").write_text(SAMPLES)
model = torch.nn.parallel.DistributedDataParallel(mlp(128))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
importlib.invalidate_caches()
for x in DataLoader(importlib.import_module("samples").Samples(torch.ones(40, 128))):
    update(model, optimizer, x.expand(4096, -1))

# Expect: warning[data-starved]
# Mentions: warning[data-starved]: ranks 0, 1
# Mentions: --> samples.py:6
