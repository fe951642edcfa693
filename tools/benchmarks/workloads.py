"""The training loops that the benchmarks time. Run as a script, this does what a `Trainer` asks on stdin."""

from __future__ import annotations

import contextlib
import itertools
import json
import sys
import time
from typing import Callable, ContextManager, Iterator

import torch
from hook_switch import HookSwitch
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
    def __init__(self, name: str) -> None:
        torch.manual_seed(0)
        self.model, batch = WORKLOADS[name]()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0)
        self.batches = iter(DataLoader(Repeat(batch), batch_size=None))

    def run(self, steps: int, around_step: Watch = contextlib.nullcontext) -> float:
        """Returns the seconds that a step took."""
        start = time.perf_counter()
        for batch in itertools.islice(self.batches, steps):
            with around_step(self.model):
                self.optimizer.zero_grad()
                self.model(batch).square().mean().backward()
                self.optimizer.step()
        return (time.perf_counter() - start) / steps


def prepare_torch() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)


def main() -> None:
    prepare_torch()
    loops: dict[str, Loop] = {}
    for request in map(json.loads, sys.stdin):
        if "take_hooks_out" in request:
            HookSwitch(request["take_hooks_out"]).take_out()
        else:
            name = request["workload"]
            if name not in loops:
                loops[name] = Loop(name)
            loops[name].run(request["steps"])
        print("done", flush=True)


if __name__ == "__main__":
    main()
