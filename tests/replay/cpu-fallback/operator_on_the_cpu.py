"""One operator of a GPU job copies its input to the host, computes there, and copies the result back."""

import torch
from common import gpu_job, running
from torch import nn

SETUP = {"gpu": {}}


class Smoother(nn.Module):
    basis = torch.ones(64, 4096)

    def forward(self, hidden):
        on_host = hidden.cpu()
        spectrum = (on_host @ self.basis) @ self.basis.T  # culprit
        return spectrum.to(hidden.device)


model, optimizer, _ = gpu_job()
smoother, x = Smoother(), torch.ones(2048, 64, device="cuda")
for _ in running(3):
    optimizer.zero_grad()
    smoother(model(x)).sum().backward()
    optimizer.step()

# Expect: warning[cpu-fallback]
# Mentions: an operator runs on the CPU
# Mentions: 512 KiB
