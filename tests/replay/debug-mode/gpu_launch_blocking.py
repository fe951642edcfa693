"""CUDA_LAUNCH_BLOCKING was left on."""

from common import gpu_job, running, update

SETUP = {"gpu": {"kernel_us": "gemm=20000"}, "env": {"CUDA_LAUNCH_BLOCKING": 1}}

model, optimizer, x = gpu_job()
for _ in running(3):
    update(model, optimizer, x).item()

# Expect: warning[debug-mode]
# Mentions: CUDA_LAUNCH_BLOCKING
