"""The loop's own code sleeps and computes. Removing the sleep wins only the sleep's time."""

import time

from common import compute, running, update
from torch import nn, ones, optim

model = nn.Linear(8, 8)
model.register_forward_hook(lambda *_: compute(0.01))
optimizer = optim.SGD(model.parameters(), lr=1e-3)
for _ in running(6):
    update(model, optimizer, ones(4, 8))
    time.sleep(0.1)  # culprit
    until = time.monotonic() + 0.04
    while time.monotonic() < until:
        sum(range(10_000))

# Expect: warning[loop-overhead]
# Mentions: remove that wait, or move it to a background thread
# Gain: 3
