"""The GPU is too hot, and runs at half of its clock."""

from common import gpu_job, running, update

SETUP = {"gpu": {"kernel_us": "gemm=20000", "throttle": "thermal", "slowdown": 2}}

model, optimizer, x = gpu_job()
# NVML is read once a second, and must say the same three times.
for _ in running(6):
    update(model, optimizer, x).item()

# Expect: warning[gpu-throttled]
# Mentions: 705 of 1410 MHz
# Mentions: heat
