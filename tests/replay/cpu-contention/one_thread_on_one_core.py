"""A narrow affinity is no fault if the threads fit it."""

import os

from common import cpu_job, running, update

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
model, optimizer, x = cpu_job()
for _ in running(3):
    update(model, optimizer, x)

# Expect: nothing
