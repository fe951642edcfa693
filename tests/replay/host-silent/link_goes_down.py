"""The second host drops off the network, and the rank on the first waits for it."""

import subprocess

import torch.distributed as dist
from common import update
from common_ranks import gloo_job

SETUP = {"server": True, "kill_at": "error[host-silent]"}

dist.init_process_group("gloo")
model, optimizer, x = gloo_job()
for step in range(40):
    update(model, optimizer, x)
    if (dist.get_rank(), step) == (1, 20):
        subprocess.run(["ip", "link", "set", "link0", "down"], check=True)

# Expect: error[host-silent]
# Mentions: error[host-silent]: rank 1,
# Mentions: beta has stopped reporting, and the other ranks wait
