"""A full garbage collection in every step."""

import gc

from common import cpu_job, running, update

model, optimizer, x = cpu_job()
for _ in running():
    update(model, optimizer, x)
    gc.collect()  # culprit

# Expect: warning[gc-pause]
