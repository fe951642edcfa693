"""A learner waits at a queue that only a thread of its own could fill, while another process trains."""

import queue
import time

from common_idle import build, feed, fork, learn, trial

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}


def work(batches):
    made = build()
    for _ in iter(batches.get, None):  # culprit
        learn(*made)


build()
fork.Process(target=work, args=[feed(queue.Queue(), 20)]).start()
fork.Process(target=trial, args=[1000]).start()
time.sleep(1000)

# Expect: error[stuck-step]
