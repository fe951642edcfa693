"""Jobs whose work is known. They count it with PyTorch's own counter, and time their modules with CUDA events."""

from __future__ import annotations

import time
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from gpu_check.jobs.common import Trainer, gpu_bound, print_values, running
from gpu_check.jobs.healthy import event

WIDTH = 1024
# A window of kernel times, and the profile in it, take about a second to come.
SECONDS = 4


class Block(nn.Module):
    def __init__(self, fused: bool) -> None:
        super().__init__()
        self.fused = fused
        self.heads = nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.heads(x).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        if self.fused:
            mixed = functional.scaled_dot_product_attention(query, key, value)
        else:
            mixed = (query @ key.transpose(-1, -2) / 8).softmax(-1) @ value
        return mixed.transpose(1, 2).flatten(2)


class Model(nn.Module):
    def __init__(self, fused: bool = True) -> None:
        super().__init__()
        self.attention = Block(fused)
        self.wide = nn.Sequential(nn.Linear(WIDTH, 8 * WIDTH), nn.Linear(8 * WIDTH, WIDTH))
        self.narrow = nn.Linear(WIDTH, 2 * WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.narrow(self.wide(self.attention(x)))
        return output


def half_precision(model: nn.Module) -> Trainer:
    return Trainer(model.to("cuda", torch.float16), torch.ones(16, 2048, WIDTH, device="cuda", dtype=torch.float16))


def train(trainer: Trainer) -> None:
    """Prints the mean time of the steps after the first."""
    ends = []
    for _ in running(SECONDS):
        trainer.train(1)
        ends.append(time.perf_counter())
    print_values(step_s=(ends[-1] - ends[0]) / (len(ends) - 1))


def modules() -> None:
    train(half_precision(Model()))


def reference() -> None:
    """Prints the operations of a step of `modules`, and the GPU's time in its largest module."""
    model = Model()
    trainer = half_precision(model)
    trainer.train(3)
    with FlopCounterMode(display=False) as counter:
        trainer.train(1)
    x = torch.ones_like(trainer.inputs, requires_grad=True)
    gradient = torch.ones_like(x)
    marks: list[list[Any]] = []
    for _ in range(12):
        model.zero_grad()
        x.grad = None
        begin, output, middle = event(), model.wide(x), event()
        output.backward(gradient)
        marks.append([begin, middle, event()])
    torch.cuda.synchronize()
    # The host is ahead of the GPU by the later turns, so those have no time of launching in them.
    forward_s, backward_s = (sum(turn[at].elapsed_time(turn[at + 1]) for turn in marks[2:]) / 10e3 for at in (0, 1))
    print_values(flops=counter.get_total_flops(), forward_s=forward_s, backward_s=backward_s)


def products(fixed: bool) -> None:
    torch.set_float32_matmul_precision("high" if fixed else "highest")
    train(gpu_bound())


def attention(fixed: bool) -> None:
    train(half_precision(Block(fused=fixed)))
