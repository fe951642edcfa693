"""A learner makes its optimizer when the first batch comes, so its loop looks like one that reads tasks."""

import time

from common_idle import build, fork, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}


def work(batches, made=None):
    while True:
        batches.get()  # culprit
        made = made or build()
        learn(*made)


build()
batches = fork.Queue()
fork.Process(target=work, args=[batches]).start()
for batch in range(20):
    batches.put(batch)
    time.sleep(0.1)
time.sleep(1000)

# Expect: error[stuck-step]
