"""A worker that copies its optimizer for each task has none left, and its parent joins it with a timeout."""

import copy

from common_idle import build, feed, fork, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}


def work(tasks, population):
    for _ in iter(tasks.get, None):
        learn(*copy.deepcopy(population), 20)


worker = fork.Process(target=work, args=[feed(fork.Queue(), 1), build()], daemon=True)
worker.start()
for _ in range(20):
    worker.join(0.3)

# Expect: nothing
