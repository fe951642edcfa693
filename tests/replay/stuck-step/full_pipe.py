"""The job writes to a pipe that nobody reads."""

import os

from common import cpu_job, update

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}

model, optimizer, x = cpu_job()
for _ in range(5):
    update(model, optimizer, x)

reader, writer = os.pipe()
os.write(writer, bytes(1 << 20))  # culprit

# Expect: error[stuck-step]
# Mentions: full pipe
