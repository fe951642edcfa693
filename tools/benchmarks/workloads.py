"""The training loops that overhead.py times. Each request on the socket names one, and a number of steps."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import os
import socket
import time
from typing import Callable, ContextManager, Iterator

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

Watch = Callable[[nn.Module], ContextManager[object]]


class Repeat(IterableDataset[Tensor]):
    def __init__(self, batch: Tensor) -> None:
        self.batch = batch

    def __iter__(self) -> Iterator[Tensor]:
        return itertools.repeat(self.batch)


def stack(blocks: int, width: int) -> nn.Module:
    return nn.Sequential(*[layer for _ in range(blocks) for layer in (nn.Linear(width, width), nn.ReLU())])


WORKLOADS: dict[str, Callable[[], tuple[nn.Module, Tensor]]] = {
    "one weight": lambda: (nn.Linear(1, 1, bias=False), torch.ones(1, 1)),
    "one weight on a GPU": lambda: (nn.Linear(1, 1, bias=False).cuda(), torch.ones(1, 1).cuda()),
    "tiny MLP": lambda: (stack(2, 32), torch.randn(16, 32)),
    "200 modules": lambda: (stack(100, 16), torch.randn(8, 16)),
    "small transformer": lambda: (nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), torch.randn(8, 64, 128)),
    "launch-bound": lambda: (stack(100, 16).cuda(), torch.randn(8, 16).cuda()),
}


class Loop:
    def __init__(self, name: str, watch_step: Watch) -> None:
        torch.manual_seed(0)
        self.model, batch = WORKLOADS[name]()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0)
        self.batches = iter(DataLoader(Repeat(batch), batch_size=None))
        self.watch_step = watch_step

    def run(self, steps: int) -> float:
        start = time.perf_counter()
        for batch in itertools.islice(self.batches, steps):
            with self.watch_step(self.model):
                self.optimizer.zero_grad()
                self.model(batch).square().mean().backward()
                self.optimizer.step()
        return (time.perf_counter() - start) / steps


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    watcher = os.environ["BENCHMARK_WATCHER"]
    watch_step: Watch = contextlib.nullcontext
    if watcher == "TraceML":
        traceml = importlib.import_module("traceml_ai")
        traceml.init(mode="auto")
        watch_step = traceml.trace_step
    loops: dict[str, Loop] = {}
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ["BENCHMARK_SOCKET"])
        connection.sendall(f"{os.getpid()}\n".encode())
        for request in connection.makefile():
            name, steps = request.split(",")
            if name not in loops:
                loops[name] = Loop(name, watch_step)
            with torch.profiler.profile() if watcher == "torch.profiler" else contextlib.nullcontext():
                seconds = loops[name].run(int(steps))
            connection.sendall(f"{seconds}\n".encode())


if __name__ == "__main__":
    main()
