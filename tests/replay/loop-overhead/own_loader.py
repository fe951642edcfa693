"""A generator stands in for a DataLoader, and the line inside it is blamed."""

import time

from common import cpu_job, running, update


def batches():
    while True:
        time.sleep(0.1)  # culprit
        yield x


model, optimizer, x = cpu_job()
source = batches()
for _ in running(3):
    update(model, optimizer, next(source))

# Expect: warning[loop-overhead]
# Mentions: time.sleep(0.1)
