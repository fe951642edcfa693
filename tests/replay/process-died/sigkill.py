"""The job gets SIGKILL after seven steps."""

import os
import signal
import time

from common import cpu_job, update

SETUP = {"status": -9}

model, optimizer, x = cpu_job()
for _ in range(7):
    update(model, optimizer, x)

time.sleep(1)  # culprit
os.kill(os.getpid(), signal.SIGKILL)  # culprit

# Expect: error[process-died]
# Mentions: was killed by SIGKILL
# Mentions: 7 steps had finished
# Never mentions: out of memory
