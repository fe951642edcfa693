"""A worker that takes a fixed number of tasks waits for its second."""

import time

from common_idle import build, feed, fork, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}


def work(tasks):
    for _ in range(5):
        tasks.get()
        learn(*build(), 20)


build()
fork.Process(target=work, args=[feed(fork.Queue(), 1)], daemon=True).start()
time.sleep(6)

# Expect: nothing
