"""The run is too short for a warning, and its idle GPU is said all the same."""

from common import gpu_job, running, update

SETUP = {"gpu": {"launch_us": 200}}

model, optimizer, x = gpu_job()
for _ in running(0.9):
    update(model, optimizer, x)

# Expect: note[launch-bound]
# Mentions: the host sets the pace
