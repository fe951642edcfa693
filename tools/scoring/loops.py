"""The model and the training loop that the healthy and the faulty workloads share.

A workload runs for a time, and not for a number of steps, because the detectors need some seconds of evidence however
fast the machine is.
"""

from __future__ import annotations

import time
from typing import Callable, Iterator

import torch
from torch import Tensor, nn


def for_seconds(seconds: float = 5, min_steps: int = 8) -> Iterator[int]:
    """Yields step numbers for that long. The time starts after the first step, which starts everything up."""
    yield 0
    step, until = 1, time.monotonic() + seconds
    while step < min_steps or time.monotonic() < until:
        yield step
        step += 1


def mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))


def train(
    model: nn.Module, loss: Callable[[], Tensor], after: Callable[[int], object] = int, seconds: float = 5
) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for step in for_seconds(seconds):
        optimizer.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        after(step)
