"""The reads that would cost a teacher most of each step are made in validation. Kernel times are off."""

import torch
from common import gpu_job, running, update
from torch import nn
from torch.utils.data import DataLoader

SETUP = {"gpu": {"kernel_us": "gemm=8000"}, "env": {"STALLWATCH_GPU": "off"}}


class Detector(nn.Linear):
    def forward(self, x):
        scores = super().forward(x).flatten()
        self.kept = [index for index in range(3500) if scores[index % 2000].item() > 0.5]
        return x


model, optimizer, x = gpu_job()
judge = Detector(64, 64).cuda()
for _ in running(4):
    for _ in DataLoader(range(2)):
        update(model, optimizer, x).item()
    with torch.no_grad():
        for _ in DataLoader(range(1)):
            judge(x)

# Expect: note[long-validation]
# Never mentions: host-sync
