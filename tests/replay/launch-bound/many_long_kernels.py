"""Each step launches more than a thousand kernels, but they keep the GPU busy."""

from common import gpu_job, running

SETUP = {"gpu": {"kernel_us": "MulFunctor=200"}}

model, optimizer, x = gpu_job()
for _ in running(4):
    optimizer.zero_grad()
    hidden = model(x)
    for _ in range(600):
        hidden = hidden * 1.001
    hidden.sum().backward()
    optimizer.step()
    hidden[0, 0].item()

# Expect: nothing
