"""Healthy jobs. They measure themselves, by their own CUDA events, their own clock or torch.profiler."""

from __future__ import annotations

import os
import sys
from typing import Any, Callable

import torch
from torch import nn

from gpu_check.jobs.common import SECONDS, SlowRows, Trainer, gpu_bound, print_values, running

PHASES = ["forward", "backward", "optimizer"]


def event() -> Any:
    made = torch.cuda.Event(enable_timing=True)
    made.record()
    return made


def count_steps(trainer: Trainer) -> int:
    """Returns how many steps fill the run. A loop that never waits for the GPU cannot go by the host's clock."""
    begin = event()
    trainer.model(trainer.inputs)
    end = event()
    end.synchronize()
    # Backward takes twice as long as forward.
    return max(20, int(SECONDS * 1000 / (3 * begin.elapsed_time(end))))


def train_with_events(trainer: Trainer, after_step: Callable[[int, torch.Tensor], object]) -> None:
    """Prints the step time and the split of all steps but the first, as stallwatch counts them."""
    trainer.model(trainer.inputs)
    marks = []
    for number in range(count_steps(trainer)):
        begin = event()
        loss = trainer.loss()
        middle = event()
        loss.backward()
        late = event()
        trainer.optimizer.step()
        marks.append([begin, middle, late, event()])
        trainer.optimizer.zero_grad()
        after_step(number, loss)
    torch.cuda.synchronize()
    total_ms = marks[0][-1].elapsed_time(marks[-1][-1])
    split = {
        phase: sum(step[index].elapsed_time(step[index + 1]) for step in marks[1:]) / total_ms
        for index, phase in enumerate(PHASES)
    }
    print_values(step_s=total_ms / 1000 / (len(marks) - 1), split=split)


def reads_every(steps: int) -> None:
    train_with_events(gpu_bound(), lambda number, loss: (number + 1) % steps == 0 and loss.item())


def never_reads() -> None:
    """A worker and PyTorch's pinning thread feed a loop that never synchronises."""
    batches = iter(torch.utils.data.DataLoader(SlowRows(0.002), num_workers=1, pin_memory=True))
    train_with_events(gpu_bound(), lambda *_: next(batches).cuda(non_blocking=True))


def compiled() -> None:
    print_values(torch=[int(part) for part in torch.__version__.split(".")[:2]])
    trainer = gpu_bound()
    trainer.model = torch.compile(trainer.model)  # type: ignore[assignment]
    train_with_events(trainer, lambda *_: None)


def convolutions() -> None:
    torch.backends.cudnn.benchmark = True
    layers = [part for _ in range(4) for part in (nn.Conv2d(256, 256, 3, padding=1), nn.BatchNorm2d(256), nn.ReLU())]
    trainer = Trainer(nn.Sequential(*layers).cuda(), torch.ones(64, 256, 56, 56, device="cuda"))
    train_with_events(trainer, lambda *_: None)


def graph() -> None:
    trainer = gpu_bound()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        trainer.train(2)
    torch.cuda.synchronize()
    replays = count_steps(trainer)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        trainer.step()
    begin = event()
    for _ in range(replays):
        captured.replay()
    end = event()
    torch.cuda.synchronize()
    print_values(steps=replays + 2, step_s=begin.elapsed_time(end) / 1000 / replays)


def profile(trainer: Trainer, steps: int) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        trainer.train(steps)
    events: list[Any] = [each for each in profiler.events() or [] if each.device_type.name == "CUDA"]
    # PyTorch 2.0 and earlier have no annotations among a GPU's events.
    work = [each for each in events if not getattr(each, "is_user_annotation", False)]
    kernels = sum(not each.name.startswith(("Memcpy", "Memset")) for each in work)
    print_values(kernels=kernels, busy_s=sum(each.time_range.elapsed_us() for each in work) / 1e6)


def steady(profiled: bool) -> None:
    """stallwatch leaves the first step untimed, so the profiler begins after it."""
    trainer = gpu_bound()
    trainer.train(1)
    if profiled:
        profile(trainer, 20)
    else:
        trainer.train(20)


def hand_over() -> None:
    trainer = gpu_bound()
    trainer.train(10)
    profile(trainer, 10)
    trainer.train(10)


def beside_a_side_stream(seconds: float) -> None:
    side = torch.cuda.Stream()
    rows = torch.ones(4 << 20).pin_memory()
    trainer = Trainer(nn.Linear(2048, 2048).cuda(), torch.ones(4096, 2048, device="cuda"))
    for _ in running(seconds):
        with torch.cuda.stream(side):
            rows.cuda(non_blocking=True)
        torch.cuda.current_stream().wait_stream(side)
        trainer.step()


def fork_and_exit(at_once: bool) -> None:
    trainer = gpu_bound()
    trainer.train(3)
    rows = torch.utils.data.TensorDataset(torch.ones(5))
    for _ in range(2):
        for _ in torch.utils.data.DataLoader(rows, num_workers=2, multiprocessing_context="fork"):
            trainer.train(1)
    trainer.step()
    # About four seconds of work are still queued at exit, and CUPTI may wait for them as it is switched off.
    torch.cuda._sleep(6_000_000_000)
    print_values(steps=14)
    if at_once:
        os._exit(7)
    sys.exit(7)
