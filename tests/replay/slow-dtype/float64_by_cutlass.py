"""The model is in float64 on a gaming card, where cuBLAS picks kernels that do not have `dgemm` in their names."""

from common import gpu_job, running, update

SETUP = {"gpu": {"kernel_us": "gemm=20000", "capability": 8.6}}

model, optimizer, x = gpu_job()
model, x = model.double(), x.double()
for _ in running(3):
    update(model, optimizer, x).item()

# Expect: warning[slow-dtype]
# Mentions: float64
# Mentions: 100% of the kernels, by time,
# Mentions: loss = (model(x) - x).square().mean()
