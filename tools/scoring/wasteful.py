"""Training whose waste is in the computing itself. faulty.py runs these, each with and without the advised fix."""

from __future__ import annotations

import os

import torch
from loops import for_seconds, mlp, train
from torch import Tensor, nn
from torch.nn import functional

# A finding may wait for a second profile, which comes 4 s after the first.
SECONDS = 9


def dense_embedding(fixed: bool) -> None:
    items, tower = nn.Embedding(200_000, 64, sparse=fixed), mlp(64)
    of_table = torch.optim.SparseAdam if fixed else torch.optim.Adam
    optimizers: list[torch.optim.Optimizer] = [of_table(items.parameters()), torch.optim.Adam(tower.parameters())]
    for _ in for_seconds(SECONDS):
        tower(items(torch.randint(200_000, (256, 8)))).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def dense_bags_beside_a_large_model(fixed: bool) -> None:
    bags, tower = nn.EmbeddingBag(100_000, 256, sparse=fixed), mlp(256)
    optimizer = torch.optim.SGD([*bags.parameters(), *tower.parameters()], lr=0.01)
    for _ in for_seconds(SECONDS):
        optimizer.zero_grad()
        tower(bags(torch.randint(100_000, (1024, 2)))).square().mean().backward()
        optimizer.step()


def many_small_tensors(fixed: bool) -> None:
    prompts, model = [nn.Parameter(torch.randn(256)) for _ in range(2000)], mlp(256)
    optimizer = torch.optim.AdamW([*prompts, *model.parameters()], fused=fixed)
    for _ in for_seconds(SECONDS):
        optimizer.zero_grad()
        model(torch.stack(tuple(prompts))).square().mean().backward()
        optimizer.step()


def bfloat16_without_instructions(fixed: bool) -> None:
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    model, x = mlp(256), torch.randn(384, 256)

    def loss() -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=not fixed):
            output: Tensor = model(x)
        return output.float().square().mean()

    train(model, loss, seconds=SECONDS)


def integer_products(fixed: bool) -> None:
    model, x = mlp(32), torch.randn(1024, 32)
    links = (torch.rand(1024, 1024) < 0.02).to(torch.float32 if fixed else torch.int64)
    train(model, lambda: ((links @ links).float() @ model(x)).square().mean(), seconds=SECONDS)


def convolutions_without_onednn(fixed: bool) -> None:
    torch.backends.mkldnn.enabled = fixed  # type: ignore[assignment]
    layers = [part for _ in range(3) for part in (nn.Conv2d(32, 32, 3, padding=1), nn.ReLU())]
    model, x = nn.Sequential(*layers), torch.randn(32, 32, 32, 32)
    train(model, lambda: model(x).square().mean(), seconds=SECONDS)


def padded_to_a_fixed_length(fixed: bool) -> None:
    layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0, batch_first=True)
    model = nn.Sequential(nn.Embedding(1000, 128), layer, nn.Linear(128, 4))

    def loss() -> Tensor:
        rows = [torch.randint(1, 1000, (length,)) for length in torch.randint(30, 65, (16,)).tolist()]
        ids = nn.utils.rnn.pad_sequence(rows, batch_first=True)
        output: Tensor = model(ids if fixed else functional.pad(ids, (0, 256 - ids.shape[1])))
        return output.square().mean()

    train(model, loss, seconds=SECONDS)


def loss_pair_by_pair(fixed: bool) -> None:
    model, x = mlp(512), torch.randn(32, 512)

    def loss() -> Tensor:
        points = model(x)
        if fixed:
            return torch.mean((points[:, None] - points[None]).square().sum(-1))
        rows = points.unbind()
        return torch.stack([(one - other).square().sum() for one in rows for other in rows]).mean()

    train(model, loss, seconds=SECONDS)


def train_on_a_gpu(in_bfloat16: bool) -> None:
    with torch.device("cuda"):
        model, x = nn.Sequential(mlp(4096), mlp(4096)), torch.ones(8192, 4096)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-9)
    for _ in for_seconds(SECONDS):
        with torch.autocast("cuda", torch.bfloat16, enabled=in_bfloat16):
            loss = model(x).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()


def gpu_without_tf32(fixed: bool) -> None:
    torch.set_float32_matmul_precision("high" if fixed else "highest")
    train_on_a_gpu(in_bfloat16=False)


def gpu_without_mixed_precision(fixed: bool) -> None:
    torch.set_float32_matmul_precision("high")
    train_on_a_gpu(in_bfloat16=fixed)


WASTES = {
    dense_embedding: "slow-optimizer",
    dense_bags_beside_a_large_model: "slow-optimizer",
    many_small_tensors: "slow-optimizer",
    bfloat16_without_instructions: "slow-dtype",
    integer_products: "slow-operator",
    convolutions_without_onednn: "slow-operator",
    padded_to_a_fixed_length: "padding",
    loss_pair_by_pair: "time-sink",
    gpu_without_tf32: "missed-speedup",
    gpu_without_mixed_precision: "missed-speedup",
}
