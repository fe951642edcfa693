"""Another process holds memory but computes nothing, and a small card runs at its usual 37% of the top clock."""

from common import gpu_job, running, update

SETUP = {
    "gpu": {"kernel_us": "gemm=20000", "tenant_mib": 8000, "tenant_percent": 0, "throttle": "power", "slowdown": 2.7}
}

model, optimizer, x = gpu_job()
# NVML is read once a second, and must say the same three times.
for _ in running(6):
    update(model, optimizer, x).item()

# Expect: nothing
# Never mentions: NVML
