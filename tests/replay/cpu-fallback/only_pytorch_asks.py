"""Adam asks for a GPU by itself, and the script never does. Record this with a CUDA build and no GPU."""

import torch
from common import cpu_job, update

SETUP = {"gpu": False}

model, _, x = cpu_job()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(10):
    update(model, optimizer, x)

# Expect: nothing
