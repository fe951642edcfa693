"""A kernel hangs, and the host runs on until it blocks in cuBLAS or in another launch."""

from common import update
from common_gpu import linear_job

SETUP = {
    "gpu": {"kernel_us": "gemm=100", "hang": "gemm@6000"},
    "env": {"STALLWATCH_STUCK_AFTER": 2},
    "kill_at": "waits for the GPU",
}

model, optimizer, x = linear_job(40)
while True:
    update(model, optimizer, x)

# Expect: error[stuck-step]
# Mentions: a kernel does not end
# Mentions: cublas
