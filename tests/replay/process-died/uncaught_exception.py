"""An exception is the job's own way to end, and no death."""

from common import cpu_job, update

SETUP = {"status": 1}

model, optimizer, x = cpu_job()
for _ in range(7):
    update(model, optimizer, x)

raise ValueError("no good")

# Expect: nothing
# Mentions: ended by an uncaught ValueError at train.py:
# Mentions: no good
