"""An error comes before a warning, and neither hides the other."""

import time

from common import cpu_job, running, update

model, optimizer, x = cpu_job()
for step in running(3):
    update(model, optimizer, x / (step < 9))
    time.sleep(0.1)

# Expect: error[nonfinite-loss], warning[loop-overhead]
