"""A gradient hook waits for ever, on the thread that runs a GPU's backward pass."""

import queue

from common import gpu_job, update

SETUP = {"gpu": {}, "env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "waits for a lock"}

tokens = queue.Queue()
for token in range(3):
    tokens.put(token)


def throttle(gradient):
    tokens.get()  # culprit


model, optimizer, x = gpu_job()
model[0].weight.register_hook(throttle)
while True:
    update(model, optimizer, x).item()

# Expect: error[stuck-step]
# Mentions: in backward: the training thread waits for a lock
