"""PyTorch runs more threads than the affinity allows. Record this on two cores or more."""

import os

import torch
from common import cpu_job, running, update

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
torch.set_num_threads(4)
model, optimizer, x = cpu_job()
for _ in running():
    update(model, optimizer, x)

# Expect: warning[cpu-contention]
# Mentions: its affinity allows 1 of the machine's
# Mentions: OMP_NUM_THREADS=1
