"""A learner that has no optimizer waits for a batch."""

import time

from common import mlp
from common_idle import feed, fork, x

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}


def work(batches):
    model = mlp(16)
    for _ in iter(batches.get, None):  # culprit
        model(x).sum().backward()


fork.Process(target=work, args=[feed(fork.Queue(), 20)]).start()
time.sleep(1000)

# Expect: error[stuck-step]
