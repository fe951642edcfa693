"""One operator of the step computes on the CPU, while the GPU has nothing to do."""

import torch
from common import gpu_job, running, update

SETUP = {"gpu": {"kernel_us": "gemm=3000"}}

model, optimizer, x = gpu_job()
table = torch.ones(800, 800)
model[0].register_forward_pre_hook(lambda *_: (table @ table, None)[1])  # culprit
for _ in running():
    update(model, optimizer, x).item()

# Expect: note[launch-bound]
# Mentions: probably computes on the CPU
