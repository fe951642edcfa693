"""Reading the loss in each step keeps the host from running ahead, so the GPU idles while the small layers launch."""

from common import gpu_job, running
from torch import nn

SETUP = {"gpu": {"kernel_us": "gemm=6000", "launch_us": 200}}

model, optimizer, x = gpu_job()
prepare = nn.Sequential(*[nn.Tanh() for _ in range(90)])
for _ in running(2.5):
    optimizer.zero_grad()
    loss = model(prepare(x)).sum()
    loss.backward()
    optimizer.step()
    print(loss.item())

# Expect: note[launch-bound]
# Mentions: the host lets the GPU run dry 1 time a step, mostly at train.py:15
