"""A worker thread has no task left."""

import queue
import threading
import time

from common_idle import build, feed, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}


def work(tasks):
    for _ in iter(tasks.get, None):
        learn(*build(), 20)


build()
threading.Thread(target=work, args=[feed(queue.Queue(), 1)], daemon=True).start()
time.sleep(6)

# Expect: nothing
