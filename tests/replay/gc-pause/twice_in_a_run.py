"""Two garbage collections in a whole run cost nothing worth a word."""

import gc

from common import cpu_job, running, update

model, optimizer, x = cpu_job()
for step in running():
    update(model, optimizer, x)
    if step in (10, 40):
        gc.collect()

# Expect: nothing
