"""One kernel of backward is slow. The host waits for it in `.item()`, which is not blamed."""

from common import gpu_job, running
from torch import nn

SETUP = {"gpu": {"kernel_us": "gemm=5000;softplus_backward=50000"}}

model, optimizer, x = gpu_job()
for _ in running(5):
    optimizer.zero_grad()
    hidden = model(x)
    hidden = nn.functional.softplus(hidden)  # culprit
    loss = hidden.square().mean()
    loss.backward()
    optimizer.step()
    loss.item()

# Expect: warning[slow-backward]
# Mentions: on the GPU
# Mentions: softplus_backward
# Mentions: SoftplusBackward0
