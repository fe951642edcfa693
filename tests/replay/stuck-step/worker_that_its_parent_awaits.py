"""A worker waits for a task, while its parent waits for the worker to end."""

from common_idle import build, feed, fork, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}


def work(tasks):
    for _ in iter(tasks.get, None):  # culprit
        learn(*build(), 20)


worker = fork.Process(target=work, args=[feed(fork.Queue(), 1)])
worker.start()
worker.join()

# Expect: error[stuck-step]
