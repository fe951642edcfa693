"""Many short kernels keep a GPU busy that has no utilisation, and launches wait no longer than they might work."""

from common import gpu_job, running

SETUP = {"gpu": {"kernel_us": "MulFunctor=25", "nvml": "mig"}, "env": {"STALLWATCH_GPU": "off"}}

model, optimizer, x = gpu_job()
for _ in running(2.5):
    optimizer.zero_grad()
    hidden = model(x)
    for _ in range(2000):
        hidden = hidden * 1.001
    hidden.sum().backward()
    optimizer.step()

# Expect: nothing
