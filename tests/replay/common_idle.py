"""Small training jobs for the scenarios that hang or rest. Recordings name lines of this file, so add to its end."""

import multiprocessing
import os
import sys
from pathlib import Path

import torch
from common import compute, mlp, running, update

fork = multiprocessing.get_context("fork")
x = torch.ones(8, 16)


def take_steps(count):
    model = mlp(16)
    for _ in range(count):
        model(x).sum().backward()


def trial(seconds, then=lambda: None):
    """Trains a new model without an optimizer, as one task of a sweep, and calls `then` before it returns."""
    model = mlp(16)
    # This stands for the work of a larger model.
    model.register_forward_hook(lambda *_: compute(0.05))
    for _ in running(seconds):
        model(x).sum().backward()
    then()
    return seconds


def build():
    """The first call takes seconds, since PyTorch imports much for its first optimizer."""
    model = mlp(16)
    return model, torch.optim.SGD(model.parameters(), lr=0.01)


def learn(model, optimizer, steps=1):
    for _ in range(steps):
        update(model, optimizer, x)


def feed(tasks, count):
    for task in range(count):
        tasks.put(task)
    return tasks


def launch(main):
    """Calls `main` from a library's loop, as Fire does."""
    library = Path("site-packages/launcher.py").absolute()
    library.parent.mkdir()
    library.write_text("def run(main):\n    while True:\n        return main()\n")
    sys.path.append(os.fspath(library.parent))
    __import__("launcher").run(main)
