"""On a GPU, products with 50,257 columns take six times as long as their operations need."""

import torch
from common import running
from torch import nn

SETUP = {"gpu": {"name": "NVIDIA A100-SXM4-40GB", "kernel_us": "gemm=20000"}}

head = nn.Linear(768, 50_257, bias=False, device="cuda", dtype=torch.bfloat16)
optimizer = torch.optim.SGD(head.parameters(), lr=1e-3)
x = torch.ones(8192, 768, device="cuda", dtype=torch.bfloat16)
for _ in running():
    optimizer.zero_grad()
    loss = head(x).sum()  # culprit
    loss.backward()
    optimizer.step()
    loss.item()

# Expect: warning[slow-operator]
# Mentions: up to a multiple of 64
