"""A thread trains, and is timed from its first call of the model."""

import threading

import torch
from common_phases import Net, SlowSgd


def loop():
    for _ in range(6):
        model(torch.ones(1, 4)).sum().backward()
        optimizer.step()


model = Net()
optimizer = SlowSgd(model)
thread = threading.Thread(target=loop)
thread.start()
thread.join()

# Expect: nothing
# Mentions: stallwatch: 6 steps in
