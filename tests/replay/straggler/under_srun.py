"""A late rank among two tasks that have only the variables that srun sets."""

import os
import time

import torch.distributed as dist
from common import update
from common_ranks import gloo_job, meet_by_file

SETUP = {
    "prefix": ["sh", "-c", 'export SLURM_JOB_ID=$$; SLURM_PROCID=0 "$@" & SLURM_PROCID=1 "$@"; wait', "sh"],
    "env": {"SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2},
}

rank = int(os.environ["SLURM_PROCID"])
meet_by_file(rank)
model, optimizer, x = gloo_job()
for _ in range(25):
    update(model, optimizer, x)
    time.sleep(0.1 * rank)  # culprit
dist.destroy_process_group()

# Expect: warning[straggler]
# Mentions: rank 1 comes late
# Mentions: on 2 ranks
