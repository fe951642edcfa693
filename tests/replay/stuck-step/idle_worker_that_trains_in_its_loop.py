"""A worker trains in the very loop that reads its tasks, and has no task left."""

import time

from common import update
from common_idle import build, feed, fork, x

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}


def work(tasks):
    while True:
        tasks.get()
        model, optimizer = build()
        for _ in range(20):
            update(model, optimizer, x)


build()
fork.Process(target=work, args=[feed(fork.Queue(), 2)], daemon=True).start()
time.sleep(6)

# Expect: nothing
