"""Each step keeps 50 MiB, until the GPU has no more."""

import torch
from common import gpu_job, update

SETUP = {
    "gpu": {"memory_mib": 1000, "kernel_us": "gemm=30000"},
    "status": 1,
    "env": {"STALLWATCH_IGNORE": "missed-speedup"},
}

model, optimizer, x = gpu_job()
kept = []
while True:
    kept.append(torch.empty(50 << 20, dtype=torch.uint8, device="cuda"))  # culprit
    update(model, optimizer, x).item()

# Expect: error[cuda-error]
# Mentions: out of memory
# Mentions: 50 MiB could not be allocated
# Mentions: of kept tensors in 18 blocks
