"""A fused scan is missing, a bare `except` hides that, and a Python loop stands in."""

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset


def scan_in_python(decay: Tensor, drive: Tensor) -> Tensor:
    state = torch.zeros_like(drive[:, 0])
    states = []
    for t in range(decay.shape[1]):
        state = decay[:, t] * state + drive[:, t]
        states.append(state)
    return torch.stack(states, 1)


try:
    from selective_scan_cuda import scan  # type: ignore[import-not-found]
except ImportError:
    scan = scan_in_python

project = nn.Linear(16, 1024)
optimizer = torch.optim.AdamW(project.parameters())
sequences = TensorDataset(torch.randn(1, 384, 16).expand(240_000, -1, -1))

for _, (x,) in zip(range(20), DataLoader(sequences, batch_size=4)):
    decay, drive = project(x).chunk(2, -1)
    loss = scan(decay.sigmoid(), drive).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
