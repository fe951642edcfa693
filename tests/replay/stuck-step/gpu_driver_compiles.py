"""The driver compiles a kernel's PTX inside its first launch, for far longer than a hang is allowed."""

from common import gpu_job, update

SETUP = {"gpu": {"kernel_us": "gemm=20000", "compile_us": "softmax=6000000"}, "env": {"STALLWATCH_STUCK_AFTER": 1}}

model, optimizer, x = gpu_job()
x.softmax(1)
for _ in range(3):
    update(model, optimizer, x).item()

# Expect: nothing
# Never mentions: does not end
