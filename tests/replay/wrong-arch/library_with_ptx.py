"""An extension has no machine code for this GPU, but has PTX, which the driver compiles."""

from common import gpu_job, update
from common_gpu import load_kernels

SETUP = {"gpu": {"kernel_us": "gemm=20000", "capability": 12.0}}

model, optimizer, x = gpu_job()
extension = load_kernels("libtest_kernels.so")
for _ in range(3):
    assert extension.LaunchSpin(1, None) == 0
    update(model, optimizer, x).item()

# Expect: nothing
