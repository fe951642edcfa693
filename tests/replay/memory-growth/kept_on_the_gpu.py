"""Each step keeps a tensor on the GPU. The steps are long, and the GPU is full before there are 30."""

import torch
from common import gpu_job, update

SETUP = {
    "gpu": {"memory_mib": 2000, "kernel_us": "gemm=100000"},
    "status": 1,
    "env": {"STALLWATCH_IGNORE": "missed-speedup"},
}

model, optimizer, x = gpu_job()
kept = []
while True:
    kept.append(torch.empty(100 << 20, dtype=torch.uint8, device="cuda"))  # culprit
    update(model, optimizer, x).item()

# Expect: error[cuda-error], warning[memory-growth]
# Mentions: GPU memory grows by 100 MiB a step
# Mentions: at about step 20
# Mentions: 1.8 GiB of kept tensors in 18 blocks
