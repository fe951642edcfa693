"""A learner that was forked with its model waits for a batch, while its parent spins."""

from common_idle import build, feed, fork, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}

model, optimizer = build()


def work(batches):
    for _ in iter(batches.get, None):  # culprit
        learn(model, optimizer)


fork.Process(target=work, args=[feed(fork.Queue(), 20)]).start()
while True:
    pass

# Expect: error[stuck-step]
