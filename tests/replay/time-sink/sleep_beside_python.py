"""One function sleeps and computes. The advice is for the sleep, and so is the gain."""

import time

from common import compute, running, update
from torch import nn, ones, optim


class Layer(nn.Linear):
    def forward(self, x):
        time.sleep(0.05)  # culprit
        until = time.monotonic() + 0.03
        while time.monotonic() < until:
            sum(range(10_000))
        compute(0.02)
        return super().forward(x)


model = Layer(8, 8)
optimizer = optim.SGD(model.parameters(), lr=1e-3)
for _ in running():
    update(model, optimizer, ones(4, 8))

# Expect: warning[time-sink]
# Mentions: sleeping in forward takes 5
# Mentions: besides, non-tensor code in forward
# Mentions: up to 2.0x faster
