"""A learner waits for a batch in its training loop, while its parent polls."""

import time

from common_idle import build, feed, fork, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}


def work(batches):
    model, optimizer = build()
    while True:
        batches.get()  # culprit
        learn(model, optimizer, 5)


fork.Process(target=work, args=[feed(fork.Queue(), 10)]).start()
while True:
    time.sleep(0.1)

# Expect: error[stuck-step]
