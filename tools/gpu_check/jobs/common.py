"""The models and loops that the jobs share."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator

import torch
from torch import nn

# Two seconds of steady steps are the least that stallwatch judges, and NVML needs one more.
SECONDS = 3.2


def print_values(**values: object) -> None:
    print(json.dumps(values), flush=True)


def running(seconds: float = SECONDS, steps: int = 8) -> Iterator[int]:
    """Counts steps for at least that long after the first, which starts libraries and may compile."""
    yield 0
    step, end = 1, time.monotonic() + seconds
    while step < steps or time.monotonic() < end:
        yield step
        step += 1


class Trainer:
    def __init__(self, model: nn.Module, inputs: torch.Tensor) -> None:
        self.model, self.inputs = model, inputs
        self.optimizer = torch.optim.SGD(model.parameters(), lr=1e-9)

    def loss(self) -> torch.Tensor:
        loss: torch.Tensor = self.model(self.inputs).square().mean()
        return loss

    def update(self, loss: torch.Tensor) -> None:
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def step(self) -> torch.Tensor:
        loss = self.loss()
        self.update(loss)
        return loss.detach()

    def train(self, steps: int) -> None:
        for _ in range(steps):
            self.step().item()


def mlp(width: int, layers: int, batch: int, device: str = "cuda") -> Trainer:
    model = nn.Sequential(*(part for _ in range(layers) for part in (nn.Linear(width, width), nn.ReLU())))
    return Trainer(model.to(device), torch.ones(batch, width, device=device))


def gpu_bound() -> Trainer:
    """A step takes about 15 ms on an H100, and some hundreds on a T4."""
    return mlp(width=2048, layers=4, batch=8192)


def launch_bound() -> Trainer:
    return mlp(width=32, layers=100, batch=8)


def tiny() -> Trainer:
    return mlp(width=64, layers=2, batch=8)


class SlowRows(torch.utils.data.Dataset[torch.Tensor]):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(self.seconds)
        return torch.ones(1024)
