"""A tensor goes to the CPU and back in each step, but almost nothing is computed there."""

from common import gpu_job, running

SETUP = {"gpu": {"kernel_us": "gemm=20000"}}

model, optimizer, x = gpu_job()
for _ in running(3):
    optimizer.zero_grad()
    hidden = model(x)
    on_host = hidden.detach().cpu()
    hidden = hidden * on_host.abs().cuda()
    hidden.sum().backward()
    optimizer.step()

# Expect: nothing
