"""A teacher under `no_grad` reads 2,000 values in each step. That is training time. Kernel times are off."""

import torch
from common import gpu_job, running
from torch import nn

SETUP = {"gpu": {"kernel_us": "gemm=4000"}, "env": {"STALLWATCH_GPU": "off"}}


class Detector(nn.Linear):
    def forward(self, x):
        scores = super().forward(x).flatten()
        self.kept = [index for index in range(2000) if scores[index].item() > 0.5]  # culprit
        return x


model, optimizer, x = gpu_job()
teacher = Detector(64, 64).cuda()
for _ in running(2.6):
    optimizer.zero_grad()
    with torch.no_grad():
        target = teacher(x)
    (model(x) - target).square().mean().backward()
    optimizer.step()
    torch.cuda.synchronize()

# Expect: warning[host-sync]
# Mentions: 2,00
