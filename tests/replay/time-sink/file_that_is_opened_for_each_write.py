"""Each step opens a file on slow storage, and fills it. Writing less often saves the time of both lines."""

import os
import subprocess
import time

from common import compute, running, update
from torch import nn, ones, optim


def save(*_):
    with open("rows", "w") as file:
        file.writelines(["-" * 100_000, str(sum(range(ROWS)))])  # culprit


started = time.monotonic()
sum(range(1_000_000))
ROWS = round(1_000_000 * 0.08 / (time.monotonic() - started))
os.mkfifo("rows")
storage = subprocess.Popen(["sh", "-c", "while sleep 0.05; do (sleep 0.02; cat) <rows >/dev/null; done"])
model = nn.Linear(8, 8)
model.register_forward_hook(lambda *_: compute(0.03))
model.register_forward_hook(save)
optimizer = optim.SGD(model.parameters(), lr=1e-3)
for _ in running(6):
    update(model, optimizer, ones(4, 8))
storage.kill()
os.close(os.open("rows", os.O_RDWR))

# Expect: warning[time-sink]
# Gain: 4.5
