"""What the scenarios' scripts share. Recordings name lines of this file, so add to its end."""

import time

import torch
from torch import nn


def running(seconds=4, steps=8):
    """Counts steps for long enough to judge on a fast machine, and for no longer than it must on a slow one."""
    yield 0
    step, until = 1, time.monotonic() + seconds
    while step < steps or time.monotonic() < until:
        yield step
        step += 1


def mlp(width=512):
    return nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))


def update(model, optimizer, x):
    optimizer.zero_grad()
    loss = (model(x) - x).square().mean()
    loss.backward()
    optimizer.step()
    return loss


def cpu_job():
    """Returns a model, its optimizer and a batch, whose step takes some tens of milliseconds."""
    torch.manual_seed(0)
    model = mlp()
    return model, torch.optim.SGD(model.parameters(), lr=1e-3), torch.randn(512, 512)


def gpu_job(width=64):
    """Returns the same for the GPU stand-in. A step has two matrix products in forward and three in backward."""
    model = mlp(width).cuda()
    return model, torch.optim.SGD(model.parameters(), lr=1e-3), torch.ones(32, width, device="cuda")


def compute(seconds):
    """Runs tensor math for that long."""
    square, until = torch.ones(256, 256), time.monotonic() + seconds
    while time.monotonic() < until:
        torch.mm(square, square)
