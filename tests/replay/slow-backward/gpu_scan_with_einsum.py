"""A state-space model falls back to a scan in Python, since its fused kernel is not installed."""

import torch
from common import running
from torch import nn

try:
    from selective_scan_cuda import scan
except ImportError:

    def scan(decay, drive, readout):
        state, outputs = 0, []
        for time in range(decay.shape[1]):
            state = decay[:, time] * state + drive[:, time]  # culprit
            outputs.append(torch.einsum("bdn,bn->bd", state, readout[:, time]))  # culprit
        return torch.stack(outputs, dim=1)


SETUP = {"gpu": {"launch_us": 25}}

project = nn.Linear(16, 16).cuda()
optimizer = torch.optim.SGD(project.parameters(), lr=1e-6)
x = torch.ones(2, 512, 16, device="cuda")
for _ in running(2.5):
    optimizer.zero_grad()
    hidden = project(x)
    wide = torch.einsum("bld,bln->bldn", hidden, hidden)
    scan(wide.sigmoid(), wide, hidden).sum().backward()
    optimizer.step()

# Expect: warning[slow-backward]
# Mentions: `import selective_scan_cuda` failed at train.py:8
# Mentions: install `selective_scan_cuda`
# Mentions: note: launch-bound: the GPU waits
