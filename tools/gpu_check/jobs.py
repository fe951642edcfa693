"""The training jobs of gpu-check: `python jobs.py NAME [ARGUMENT...]`.

A job prints what the checks need to know as a JSON object, on a line of its own.
"""

from __future__ import annotations

import ctypes
import json
import os
import statistics
import sys
import time
from typing import Any, Callable

import torch
from torch import nn


def print_values(**values: object) -> None:
    print(json.dumps(values), flush=True)


def make_step(width: int = 2048, layers: int = 4, batch: int = 4096) -> Callable[[], torch.Tensor]:
    model = nn.Sequential(*(part for _ in range(layers) for part in (nn.Linear(width, width), nn.ReLU()))).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    inputs = torch.ones(batch, width, device="cuda")

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss: torch.Tensor = model(inputs).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def train(step: Callable[[], torch.Tensor], steps: int) -> None:
    for _ in range(steps):
        step().item()


def profile(step: Callable[[], torch.Tensor], steps: int) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        train(step, steps)
    events: list[Any] = [event for event in profiler.events() or [] if event.device_type.name == "CUDA"]
    work = [event for event in events if not event.is_user_annotation]
    kernels = sum(not event.name.startswith(("Memcpy", "Memset")) for event in work)
    print_values(kernels=kernels, busy_s=sum(event.time_range.elapsed_us() for event in work) / 1e6)


def steady(how: str) -> None:
    """stallwatch leaves the first step untimed, so the profiler begins after it."""
    step = make_step()
    train(step, 1)
    if how == "profiled":
        profile(step, 30)
    else:
        train(step, 30)


def hand_over() -> None:
    step = make_step()
    train(step, 10)
    profile(step, 10)
    train(step, 10)


def timed(kind: str) -> None:
    step = make_step(width=32, layers=100, batch=8) if kind == "launch-bound" else make_step()
    train(step, 5)
    times = []
    end = time.perf_counter() + 4
    while time.perf_counter() < end:
        begin = time.perf_counter()
        train(step, 1)
        times.append(time.perf_counter() - begin)
    print_values(step_s=statistics.median(times))


def misbehave(library: str, function: str) -> None:
    launch = getattr(ctypes.CDLL(library), function)
    step = make_step(width=64, batch=8)
    train(step, 10)
    print_values(capability=torch.cuda.get_device_capability())
    arguments = [1, None] if function == "LaunchSpin" else [None]
    error = launch(*arguments)
    if error:
        raise RuntimeError(f"CUDA error {error}")
    train(step, 10)


def run_out_of_memory() -> None:
    step, kept = make_step(), []
    for _ in range(40):
        kept.append(torch.empty(torch.cuda.mem_get_info()[1] // 30, dtype=torch.uint8, device="cuda"))
        train(step, 2)
        time.sleep(0.05)


def graph() -> None:
    step = make_step()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        train(step, 3)
    torch.cuda.synchronize()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        loss = step()
    for _ in range(50):
        captured.replay()
        loss.item()
    print_values(steps=53)


def fork_and_exit(how: str) -> None:
    step = make_step()
    train(step, 3)
    rows = torch.utils.data.TensorDataset(torch.ones(5))
    for _ in range(2):
        for _ in torch.utils.data.DataLoader(rows, num_workers=2, multiprocessing_context="fork"):
            train(step, 1)
    step()
    # About four seconds of work are still queued at exit, and CUPTI may wait for them as it is switched off.
    torch.cuda._sleep(6_000_000_000)
    print_values(steps=14)
    if how == "at-once":
        os._exit(7)
    sys.exit(7)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
