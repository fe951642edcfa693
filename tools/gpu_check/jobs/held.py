"""Jobs that say who holds their memory by PyTorch's own snapshot, at a moment for which stallwatch has a table too."""

from __future__ import annotations

import contextlib
from collections import Counter

import torch
from torch import Tensor, nn
from torch.nn import functional

from gpu_check.jobs.common import print_values


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.norm1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.norm2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.shortcut = nn.Identity() if stride == 1 else nn.Conv2d(inputs, outputs, 1, stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        inner = self.conv1(x)
        inner = self.norm1(inner).relu()
        inner = self.conv2(inner)
        return functional.relu(self.norm2(inner) + self.shortcut(x))


class ResNet(nn.Module):
    """This has the layers of ResNet-18."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 64, 7, 2, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        self.blocks = nn.Sequential(*(Residual(a, b, b // a) for a, b in zip(widths, widths[1:])))
        self.head = nn.Linear(512, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        x = self.blocks(x)
        output: Tensor = self.head(x.mean((2, 3)))
        return output


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.heads, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.heads(self.norm1(x)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        output: Tensor = x + self.mlp(self.norm2(x))
        return output


def compare(model: nn.Module, inputs: Tensor) -> None:
    """Trains, and takes a snapshot before the last backward pass. A request that must fail gets a table there."""
    torch.cuda.memory._record_memory_history(stacks="python")
    model.cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-9)
    for step in range(4):
        loss = model(inputs.cuda()).square().mean()
        if step == 3:
            with contextlib.suppress(torch.cuda.OutOfMemoryError):
                torch.empty(1 << 42, device="cuda")
            allocated, snapshot = torch.cuda.memory_allocated(), torch.cuda.memory._snapshot()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    by_line: Counter[int] = Counter()
    for block in (block for segment in snapshot["segments"] for block in segment["blocks"]):
        lines = [frame["line"] for frame in block["frames"] if frame["filename"] == __file__]
        if block["state"] == "active_allocated" and lines:
            by_line[lines[0]] += block["size"]
    print_values(allocated=allocated, peak=torch.cuda.max_memory_allocated(), by_line=by_line.most_common())


def resnet() -> None:
    compare(ResNet(), torch.ones(16, 3, 224, 224))


def transformer() -> None:
    compare(nn.Sequential(*(Layer(512) for _ in range(6))), torch.ones(8, 512, 512))
