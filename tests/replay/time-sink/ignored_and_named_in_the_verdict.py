"""A sink whose finding is ignored earns no all-clear, and the verdict gives its line."""

import time

from common import cpu_job, running, update

SETUP = {"env": {"STALLWATCH_IGNORE": "time-sink"}}

model, optimizer, x = cpu_job()
model.register_forward_hook(lambda *_: time.sleep(0.05))
for _ in running(3):
    update(model, optimizer, x)

# Expect: nothing
# Mentions: no finding, but much of the time is sleeping (train.py:10)
