"""Small models of three kinds, for scripts. Each takes `run`, by which it calls its blocks."""

import torch
from torch import nn
from torch.nn import functional


def directly(block, x):
    return block(x)


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.second = nn.Conv2d(outputs, outputs, 3, padding=2, dilation=2)
        self.short = nn.Conv2d(inputs, outputs, 1, stride)

    def forward(self, x):
        return (self.second(self.norm(self.first(x)).relu()) + self.short(x)).relu()


class ResNet(nn.Module):
    def __init__(self, run=directly):
        super().__init__()
        self.run = run
        self.stem = nn.Conv2d(3, 8, 7, 2, 3)
        self.blocks = nn.ModuleList([Residual(8, 8, 1), Residual(8, 16, 2), Residual(16, 32, 2)])
        self.head = nn.Linear(32, 10)
        self.batch = torch.randn(4, 3, 30, 34)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = self.run(block, x)
        return self.head(x.mean((2, 3)))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.Linear(32, 96)
        self.mlp = nn.Sequential(nn.Linear(32, 128), nn.GELU(), nn.Linear(128, 32))

    def forward(self, x):
        query, key, value = self.heads(x).view(4, 24, 3, 2, 16).permute(2, 0, 3, 1, 4).unbind()
        x = x + functional.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2).flatten(2)
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self, run=directly):
        super().__init__()
        self.run = run
        self.words = nn.Embedding(50, 32)
        self.blocks = nn.ModuleList(Layer() for _ in range(3))
        self.head = nn.Linear(32, 50, bias=False)
        self.head.weight = self.words.weight
        self.batch = torch.randint(50, (4, 24))

    def forward(self, ids):
        x = self.words(ids)
        for block in self.blocks:
            x = self.run(block, x)
        return self.head(x)


class UNet(nn.Module):
    def __init__(self, run=directly):
        super().__init__()
        self.run = run
        self.top = nn.Conv2d(1, 8, 3, padding="same")
        self.down = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(8, 16, 3, padding=1), nn.ReLU())
        self.up = nn.Sequential(nn.ConvTranspose2d(16, 8, 3, 2, 1, output_padding=1), nn.ReLU())
        self.out = nn.Conv2d(16, 2, (1, 3))
        self.batch = torch.randn(4, 1, 24, 32)

    def forward(self, x):
        top = self.top(x)
        return self.out(torch.cat([top, self.run(self.up, self.run(self.down, top))], 1))
