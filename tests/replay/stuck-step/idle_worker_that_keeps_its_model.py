"""A worker keeps its model but makes an optimizer for each task, and waits for a task at the end of its loop."""

import time

import torch
from common_idle import build, fork, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}


def work(tasks):
    model, _ = build()
    while True:
        optimizer = torch.optim.Adam(model.parameters())
        learn(model, optimizer, 20)
        tasks.get()


build()
fork.Process(target=work, args=[fork.Queue()], daemon=True).start()
time.sleep(6)

# Expect: nothing
