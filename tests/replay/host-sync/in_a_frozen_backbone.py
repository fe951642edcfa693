"""A backbone under `no_grad` reads 2,000 values from each batch of a loader. Kernel times are off."""

import torch
from common import gpu_job, running, update
from torch import nn
from torch.utils.data import DataLoader

SETUP = {"gpu": {"kernel_us": "gemm=4000"}, "env": {"STALLWATCH_GPU": "off"}}


class Detector(nn.Linear):
    def forward(self, x):
        scores = super().forward(x).flatten()
        self.kept = [index for index in range(2000) if scores[index].item() > 0.5]  # culprit
        return x


model, optimizer, x = gpu_job()
backbone = Detector(64, 64).cuda()
for _ in zip(running(2.6), DataLoader(range(10_000))):
    with torch.no_grad():
        features = backbone(x)
    update(model, optimizer, features).item()

# Expect: warning[host-sync]
# Mentions: 2,00
