"""A job in which each phase sleeps for a length of its own, so that the right split of a step is known.

Recordings name lines of this file, so add to its end.
"""

import time

import torch
from torch import nn
from torch.utils.data import Dataset


class SlowBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(0.06)
        return gradient


class Net(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)

    def forward(self, x):
        time.sleep(0.04)
        return SlowBackward.apply(super().forward(x))


class SlowSgd(torch.optim.SGD):
    def __init__(self, model):
        super().__init__(model.parameters(), lr=0.01)

    def step(self, closure=None):
        loss = super().step(closure)
        time.sleep(0.03)
        return loss


class Batches(Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(0.01)
        return torch.ones(4)
