"""Each step reads a dozen values, but each read waits for a GPU that is working."""

from common import gpu_job, running

SETUP = {"gpu": {"kernel_us": "gemm=5000;MulFunctor=3000"}}

model, optimizer, x = gpu_job()
for _ in running(3):
    optimizer.zero_grad()
    hidden = model(x)
    for _ in range(12):
        hidden = hidden * 1.001
        hidden[0, 0].item()
    hidden.sum().backward()
    optimizer.step()

# Expect: nothing
