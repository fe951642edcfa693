"""A late rank under mpirun, whose ranks have no watched ancestor."""

import os
import time

import torch.distributed as dist
from common import update
from common_ranks import gloo_job, meet_by_file

SETUP = {"prefix": ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", 2]}

rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
meet_by_file(rank)
model, optimizer, x = gloo_job()
for _ in range(25):
    update(model, optimizer, x)
    time.sleep(0.1 * rank)  # culprit
dist.destroy_process_group()

# Expect: warning[straggler]
# Mentions: rank 1 comes late
# Mentions: on 2 ranks
