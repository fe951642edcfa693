"""A loop over folds waits for an evaluator's score, in a child whose parent sleeps."""

import time

from common_idle import build, fork, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}


def work(scores):
    for _fold in range(5):
        learn(*build(), 20)
        scores.get()  # culprit


fork.Process(target=work, args=[fork.Queue()]).start()
time.sleep(1000)

# Expect: error[stuck-step]
