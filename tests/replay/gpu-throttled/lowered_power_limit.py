"""Somebody has halved the GPU's power limit."""

from common import gpu_job, running, update

SETUP = {"gpu": {"kernel_us": "gemm=20000", "throttle": "power", "slowdown": 1.7, "power_limit_w": 200}}

model, optimizer, x = gpu_job()
# NVML is read once a second, and must say the same three times.
for _ in running(6):
    update(model, optimizer, x).item()

# Expect: warning[gpu-throttled]
# Mentions: the power cap
# Mentions: nvidia-smi -pl 400
