"""The job runs out of file descriptors."""

import os
import resource

from common import cpu_job, update

SETUP = {"status": 1}

model, optimizer, x = cpu_job()
for _ in range(7):
    update(model, optimizer, x)

resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
files = [os.open(os.devnull, os.O_RDONLY) for _ in range(1000)]  # culprit

# Expect: error[process-died]
# Mentions: file descriptors
# Mentions: limit is 100
