"""A kernel faults in step 4. The first error is reported with the kernels before it, and its echoes are not.

The kernel is long, so that no earlier call sees it fault. The kernels of backward are not listed, since they ran
before the last good synchronisation.
"""

import contextlib

import torch
from common import gpu_job

SETUP = {
    "gpu": {"fault": "softmax_warp_forward@4=700", "kernel_us": "softmax_warp_forward=400000"},
    "env": {"STALLWATCH_GPU": "off"},
    "status": 1,
}

model, optimizer, x = gpu_job()
for _ in range(20):
    optimizer.zero_grad()
    loss = model(x).softmax(1).sum()
    with contextlib.suppress(RuntimeError):
        torch.cuda.synchronize()  # culprit
    loss.backward()
    optimizer.step()
    loss.item()

# Expect: error[cuda-error]
# Mentions: step 4: cudaDeviceSynchronize
# Mentions: illegal memory access
# Mentions: in forward
# Mentions: softmax_warp_forward
# Mentions: Xid 31
# Mentions: last good synchronisation: vectorized_elementwise_kernel<launch_clamp_scalar>, cublasLtMatmul (2 times),
