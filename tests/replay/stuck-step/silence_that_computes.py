"""No step for five seconds, while the job computes. Such a silence gets a note, and no error."""

import time

from common import cpu_job, update

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

model, optimizer, x = cpu_job()
for _ in range(5):
    update(model, optimizer, x)

until = time.monotonic() + 5
while time.monotonic() < until:
    sum(range(10**7))

# Expect: note[time-sink]
# Mentions: still working on
