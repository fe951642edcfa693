"""Varied training that has nothing wrong with it. `python healthy.py NAME` runs one."""

from __future__ import annotations

import importlib
import sys
from typing import Any, Callable

import torch
from loops import for_seconds, mlp, train
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset


def images(count: int, **options: Any) -> DataLoader[tuple[Tensor, ...]]:
    data = TensorDataset(torch.randn(count, 3, 32, 32), torch.randint(10, (count,)))
    return DataLoader(data, batch_size=32, shuffle=True, **options)


def convnet(groups: int = 1) -> nn.Module:
    features = [
        nn.Conv2d(3, 32, 3),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, groups=groups),
        nn.MaxPool2d(2),
    ]
    return nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def encoder() -> nn.Module:
    return nn.Sequential(*[nn.TransformerEncoderLayer(128, 4, 512, batch_first=True) for _ in range(2)])


def cnn_with_validation_and_checkpoints() -> None:
    model, loader = convnet(), images(960, num_workers=1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for _ in for_seconds(min_steps=3):
        for x, y in loader:
            optimizer.zero_grad()
            functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        with torch.no_grad():
            print(sum((model(x).argmax(1) == y).sum().item() for x, y in images(256)))
        torch.save(model.state_dict(), "last.pt")


def depthwise_cnn() -> None:
    model, x = convnet(groups=32), torch.randn(32, 3, 32, 32)
    train(model, lambda: model(x).square().mean())


def transformer() -> None:
    model = nn.Sequential(nn.Embedding(5000, 128), encoder(), nn.Linear(128, 5000))
    tokens = torch.randint(5000, (8, 64))
    train(model, lambda: functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()))


def lstm() -> None:
    model, x = nn.LSTM(64, 256, 2, batch_first=True), torch.randn(16, 64, 64)
    train(model, lambda: model(x)[0].square().mean())


def rnn_cell_in_a_loop() -> None:
    model, x = nn.GRUCell(64, 256), torch.randn(32, 100, 64)

    def loss() -> Tensor:
        state = torch.zeros(32, 256)
        for t in range(100):
            state = model(x[:, t], state)
        return state.square().mean()

    train(model, loss)


def variable_length_batches() -> None:
    model = encoder()
    train(model, lambda: model(torch.randn(8, int(torch.randint(8, 200, ())), 128)).square().mean())


def gan_with_gradient_penalty() -> None:
    generator, critic = mlp(256), nn.Sequential(mlp(256), nn.Linear(256, 1))
    for_generator, for_critic = torch.optim.Adam(generator.parameters()), torch.optim.Adam(critic.parameters())
    real = torch.randn(256, 256, requires_grad=True)
    for step in for_seconds():
        for_critic.zero_grad()
        (slope,) = torch.autograd.grad(critic(real).sum(), real, create_graph=True)
        fake = generator(torch.randn(256, 256)).detach()
        (critic(fake).tanh().mean() + (slope.norm(dim=1) - 1).square().mean()).backward()
        for_critic.step()
        if step % 3 == 0:
            for_generator.zero_grad()
            critic(generator(torch.randn(256, 256))).tanh().mean().neg().backward()
            for_generator.step()


def checkpointing() -> None:
    model, x = encoder(), torch.randn(8, 64, 128)
    train(model, lambda: checkpoint(model, x, use_reentrant=False).square().mean())


def distillation_with_a_moving_average() -> None:
    student, x = mlp(512), torch.randn(256, 512)
    teacher = torch.optim.swa_utils.AveragedModel(mlp(512))

    def loss() -> Tensor:
        teacher.update_parameters(student)
        with torch.no_grad():
            target = teacher(x)
        return functional.mse_loss(student(x), target)

    train(student, loss)


def frozen_backbone() -> None:
    backbone, head, x = encoder().requires_grad_(False), nn.Linear(128, 10), torch.randn(8, 64, 128)
    train(head, lambda: head(backbone(x)).square().mean())


def lbfgs() -> None:
    model, x = mlp(128), torch.randn(1024, 128)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=5, history_size=10, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = functional.mse_loss(model(x), x.sin())
        loss.backward()
        return loss

    for _ in for_seconds():
        optimizer.step(closure)


def hand_written_update() -> None:
    weights, x = [torch.randn(512, 512).div(32).requires_grad_() for _ in range(4)], torch.randn(128, 512)
    for _ in for_seconds():
        hidden = x
        for weight in weights:
            hidden = (hidden @ weight).tanh()
        for weight, gradient in zip(weights, torch.autograd.grad(hidden.square().mean(), weights)):
            weight.data -= 0.01 * gradient


def tiny_mlp() -> None:
    model, x = mlp(16), torch.randn(16, 16)
    train(model, lambda: model(x).square().mean())


def compiled() -> None:
    model, x = mlp(512), torch.randn(256, 512)
    fast = torch.compile(model)
    train(model, lambda: fast(x[: int(torch.randint(128, 256, ()))]).square().mean(), seconds=10)


def lightning() -> None:
    library = importlib.import_module("lightning")
    methods = {
        "training_step": lambda self, batch, _: functional.cross_entropy(self.net(batch[0]), batch[1]),
        "validation_step": lambda self, batch, _: self.log("mean", self.net(batch[0]).mean()),
        "configure_optimizers": lambda self: torch.optim.Adam(self.parameters()),
    }
    module = type("Classifier", (library.LightningModule,), methods)()
    module.net = convnet()
    library.Trainer(accelerator="cpu", max_epochs=3).fit(module, images(1280), images(128))


def trainer() -> None:
    library = importlib.import_module("transformers")
    model = library.GPT2LMHeadModel(library.GPT2Config(n_layer=2, n_embd=128, n_head=4, vocab_size=2000))
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(2000, (480, 128))]
    arguments = library.TrainingArguments("out", num_train_epochs=1, logging_steps=5, save_steps=25, report_to=[])
    library.Trainer(model, arguments, train_dataset=rows).train()


def accelerate() -> None:
    accelerator = importlib.import_module("accelerate").Accelerator(gradient_accumulation_steps=2)
    net = convnet()
    model, optimizer, loader = accelerator.prepare(net, torch.optim.AdamW(net.parameters()), images(1280))
    for _ in for_seconds(min_steps=2):
        for x, y in loader:
            with accelerator.accumulate(model):
                accelerator.backward(functional.cross_entropy(model(x), y))
                optimizer.step()
                optimizer.zero_grad()


WORKLOADS: list[Callable[[], None]] = [
    *(cnn_with_validation_and_checkpoints, depthwise_cnn, transformer, lstm, rnn_cell_in_a_loop),
    *(variable_length_batches, gan_with_gradient_penalty, checkpointing, distillation_with_a_moving_average),
    *(frozen_backbone, lbfgs, hand_written_update, tiny_mlp, compiled, lightning, trainer, accelerate),
]

if __name__ == "__main__":
    {workload.__name__: workload for workload in WORKLOADS}[sys.argv[1]]()
