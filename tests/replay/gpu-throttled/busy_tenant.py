"""Another container's process computes on the same GPU."""

from common import gpu_job, running, update

SETUP = {"gpu": {"kernel_us": "gemm=20000", "tenant_mib": 4096}}

model, optimizer, x = gpu_job()
# NVML is read once a second, and must say the same three times.
for _ in running(6):
    update(model, optimizer, x).item()

# Expect: warning[gpu-throttled]
# Mentions: 1 other process
# Mentions: 50%
# Mentions: 4.0 GiB
