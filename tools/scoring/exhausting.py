"""Training that runs out of a GPU's memory, in one way each. `python exhausting.py NAME [HELP]` runs one.

Given a finding's help, a workload makes the change that the help names, and no other.
"""

from __future__ import annotations

import functools
import os
import re
import sys
from typing import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

WIDTH = 512


class Attention(nn.Module):
    def __init__(self, fused: bool) -> None:
        super().__init__()
        self.fused = fused
        self.heads, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.heads(x).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        if self.fused:
            mixed = functional.scaled_dot_product_attention(query, key, value)
        else:
            scores = query @ key.transpose(-1, -2)
            mixed = scores.softmax(-1) @ value
        output: Tensor = self.merge(mixed.transpose(1, 2).flatten(2))
        return output


class Block(nn.Module):
    def __init__(self, fused: bool) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(WIDTH), Attention(fused)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm(x))
        output: Tensor = x + self.mlp(self.norm(x))
        return output


class Transformer(nn.Module):
    def __init__(self, layers: int = 12, fused: bool = True) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(fused) for _ in range(layers))

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x)
        return x


def tokens(batch: int, length: int = 256) -> Tensor:
    return torch.ones(batch, length, WIDTH, device="cuda")


def train(model: nn.Module, inputs: Tensor, steps: int = 4, after: Callable[[Tensor], object] = id) -> None:
    optimizer = torch.optim.AdamW(model.cuda().parameters())
    for _ in range(steps):
        output = model(inputs)
        output.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        after(output)


def batch_for(advice: str, batch: int) -> int:
    parts = re.match(r"use 1/(\d+) of the batch size", advice)
    return batch // int(parts[1]) if parts else batch


def validation_with_grad(advice: str) -> None:
    model = Transformer(layers=4)
    train(model, tokens(4))
    model.eval()
    with torch.set_grad_enabled("torch.no_grad()" not in advice):
        torch.cat([model(tokens(4)).mean(1) for _ in range(100)])


def kept_on_the_gpu(advice: str) -> None:
    kept: list[object] = []
    keeps_item = "`.item()`" in advice
    train(Transformer(2), tokens(32), 150, lambda output: kept.append(output.max().item() if keeps_item else output))


def large_batch(advice: str) -> None:
    train(Transformer(), tokens(batch_for(advice, 128)))


def large_feature_maps(advice: str) -> None:
    widths = [3, 64, 64, 128, 128, 256, 256]
    layers = [(nn.Conv2d(a, b, 3, 1 if a in (3, b) else 2, 1), nn.ReLU()) for a, b in zip(widths, widths[1:])]
    model = nn.Sequential(*(part for layer in layers for part in layer))
    train(model, torch.ones(batch_for(advice, 64), 3, 256, 256, device="cuda"))


def deep_model(advice: str) -> None:
    """The batch is not to change, so this takes the help's second choice."""
    model = Transformer(layers=24)
    if named := re.search(r"checkpoint `([\w.]+)\.\*`", advice):
        for block in model.get_submodule(named[1]).children():
            block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)
    train(model, tokens(16))


def written_out_attention(advice: str) -> None:
    train(Transformer(6, fused="scaled_dot_product_attention" in advice), tokens(2, 2560))


def split_reserve(_: str) -> None:
    """The weights land in the block that preparing the data has left, so that block cannot be given back."""
    scale = tokens(2400).std().item()
    model = nn.Linear(WIDTH, 16 * WIDTH).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    for batch in (8, 32, 160):
        with torch.no_grad():
            model(tokens(batch) * scale).max().item()
        model(tokens(8)).sum().backward()
        optimizer.step()


def shared_gpu(_: str) -> None:
    train(Transformer(4), tokens(16))


# Each has the words that its help must have.
WAYS: dict[Callable[[str], None], str] = {
    validation_with_grad: "torch.no_grad()",
    kept_on_the_gpu: "`.item()`",
    large_batch: "of the batch size",
    large_feature_maps: "of the batch size",
    deep_model: "checkpoint `blocks.*`",
    written_out_attention: "scaled_dot_product_attention",
    split_reserve: "expandable_segments",
    shared_gpu: "another process",
}


def main() -> None:
    name, advice = sys.argv[1], " ".join(sys.argv[2:])
    # CUDA reads these when it starts.
    os.environ.update(re.findall(r"(PYTORCH_CUDA_ALLOC_CONF)=(\S+)", advice))
    if "CUDA_VISIBLE_DEVICES" in advice:
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    next(way for way in WAYS if way.__name__ == name)(advice)


if __name__ == "__main__":
    main()
