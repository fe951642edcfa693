"""A gradient hook is blamed, and not the line in forward that made its node."""

import time

from common import cpu_job, running, update


def inspect(gradient):
    time.sleep(0.15)  # culprit


model, optimizer, x = cpu_job()
model[0].weight.register_hook(inspect)
for _ in running():
    update(model, optimizer, x[:64])

# Expect: warning[slow-backward]
# Mentions: inside backward
