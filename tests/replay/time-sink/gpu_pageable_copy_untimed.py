"""Each step copies 48 MiB of pageable memory. Kernel times are off."""

import torch
from common import gpu_job, running, update

SETUP = {"gpu": {"kernel_us": "gemm=4000", "pcie_gb_s": 6}, "env": {"STALLWATCH_GPU": "off"}}

model, optimizer, x = gpu_job()
images = torch.ones(64, 3, 256, 256)
for _ in running(3):
    images.cuda()  # culprit
    update(model, optimizer, x).item()

# Expect: warning[time-sink]
# Mentions: copying between the host and the GPU
# Mentions: pin_memory=True
