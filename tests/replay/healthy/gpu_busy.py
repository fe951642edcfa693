"""A GPU that is always busy, and one `.item()` a step. Kernel times are taken for a few steps."""

from common import gpu_job, running, update

SETUP = {"gpu": {"kernel_us": "gemm=20000"}}

model, optimizer, x = gpu_job()
for _ in running(3):
    update(model, optimizer, x).item()

# Expect: nothing
# Mentions: nothing is wrong
# Never mentions: kernel times are unknown
