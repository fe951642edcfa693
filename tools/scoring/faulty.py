"""Training with one planted fault each. `python faulty.py NAME [fixed [num_workers=N]]` runs one.

The workloads that take `fixed` can also run with the fix that the finding advises.
"""

from __future__ import annotations

import gc
import importlib
import inspect
import os
import signal
import sys
import threading
import time
from typing import Callable

import torch
from loops import for_seconds, mlp, train
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from wasteful import WASTES


def plain(after: Callable[[int], object] = int, seconds: float = 5) -> None:
    model, x = mlp(512), torch.randn(256, 512)
    train(model, lambda: model(x).square().mean(), after, seconds)


def load(fetch: Callable[[int], object], workers: int) -> None:
    class Samples(Dataset[Tensor]):
        def __len__(self) -> int:
            return 100_000

        def __getitem__(self, index: int) -> Tensor:
            fetch(index)
            return torch.ones(256, 512)

    model, batches = mlp(512), iter(DataLoader(Samples(), batch_size=None, num_workers=workers))
    train(model, lambda: model(next(batches)).square().mean())


def advised_workers(default: int) -> int:
    return next((int(each.split("=")[1]) for each in sys.argv if each.startswith("num_workers=")), default)


def loop_of_slices(fixed: bool) -> None:
    model, x = mlp(256), torch.randn(4, 1024, 256)

    def loss() -> Tensor:
        gates, state = model(x), torch.zeros(4, 256)
        for gate in gates.unbind(1) if fixed else (gates[:, t] for t in range(1024)):
            state = state.tanh() * 0.5 + gate
        return state.square().mean()

    train(model, loss)


def slow_samples(fixed: bool) -> None:
    load(lambda _: time.sleep(0.06), workers=advised_workers(6) if fixed else 1)


def costly_samples(fixed: bool) -> None:
    load(lambda _: fixed or sum(range(2_000_000)), workers=0)


def large_images(fixed: bool) -> None:
    image = importlib.import_module("PIL.Image")
    image.effect_noise((64, 64) if fixed else (2000, 2000), 50).convert("RGB").save("photo.jpg")
    load(lambda _: image.open("photo.jpg").convert("L").resize((64, 64)), workers=1)


def saving_in_every_step(fixed: bool) -> None:
    state = [torch.randn(1 << 20) for _ in range(12)]
    plain(lambda _: None if fixed else torch.save(state, "last.pt"))


def collecting_in_every_step(fixed: bool) -> None:
    plain(lambda _: fixed or gc.collect())


def anomaly_detection() -> None:
    with torch.autograd.set_detect_anomaly(True):
        plain()


def kept_outputs() -> None:
    kept = []
    plain(lambda _: kept.append(torch.ones(1 << 20)), seconds=8)


def growing_history() -> None:
    model, x, history = mlp(256), torch.randn(256, 256), [torch.ones(4096)]
    train(model, lambda: model(x).mean() * torch.stack(history).sin().mean(), lambda _: history.extend(history[:2]), 10)


def diverging() -> None:
    model, x = mlp(512), torch.randn(256, 512)
    train(model, lambda: model(x).square().mean(), lambda step: x.mul_(1e4))


def static_shapes() -> None:
    model, sizes = mlp(128), iter(range(8, 10**9))
    fast = torch.compile(model, backend="aot_eager", dynamic=False)
    train(model, lambda: fast(torch.ones(8 + next(sizes) % 7, 128)).mean(), seconds=3)


def too_many_threads() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(8)
    plain()


def one_long_step() -> None:
    plain(lambda step: step == 50 and sum(sum(range(10**6)) for _ in for_seconds(3)), seconds=6)


def worker_deadlock() -> None:
    threading.Timer(20, os._exit, [0]).start()
    load(lambda index: index == 30 and threading.Event().wait(), workers=1)


def killed() -> None:
    plain(lambda step: os.kill(os.getpid(), signal.SIGKILL) if step == 20 else None)


FAULTS: dict[Callable[..., None], str] = {
    loop_of_slices: "slow-backward",
    slow_samples: "data-starved",
    costly_samples: "data-starved",
    large_images: "data-starved",
    saving_in_every_step: "loop-overhead",
    collecting_in_every_step: "gc-pause",
    anomaly_detection: "debug-mode",
    kept_outputs: "memory-growth",
    growing_history: "slowdown",
    diverging: "nonfinite-loss",
    static_shapes: "recompile",
    too_many_threads: "cpu-contention",
    one_long_step: "slow-step",
    worker_deadlock: "stuck-step",
    killed: "process-died",
    **WASTES,
}


def has_fix(fault: Callable[..., None]) -> bool:
    return "fixed" in inspect.signature(fault).parameters


if __name__ == "__main__":
    chosen = {fault.__name__: fault for fault in FAULTS}[sys.argv[1]]
    chosen(*["fixed" in sys.argv] * has_fix(chosen))
