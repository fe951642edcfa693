"""A teacher under `no_grad` computes on the CPU in each step. That is training time. Kernel times are off."""

import torch
from common import gpu_job, running
from torch import nn

SETUP = {"gpu": {}, "env": {"STALLWATCH_GPU": "off"}}


class Smoother(nn.Module):
    basis = torch.ones(64, 4096)

    def forward(self, hidden):
        on_host = hidden.cpu()
        spectrum = (on_host @ self.basis) @ self.basis.T  # culprit
        return spectrum.to(hidden.device)


model, optimizer, _ = gpu_job()
teacher, x = Smoother(), torch.ones(2048, 64, device="cuda")
for _ in running(3):
    optimizer.zero_grad()
    with torch.no_grad():
        target = teacher(x)
    (model(x) - target).square().mean().backward()
    optimizer.step()

# Expect: warning[cpu-fallback]
# Mentions: an operator runs on the CPU
# Mentions: 512 KiB
