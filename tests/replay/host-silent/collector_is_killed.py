"""The second host's collector is killed, and training goes on. No rank waits, so this is only a warning."""

import signal

import torch.distributed as dist
from common import update
from common_hosts import signal_own_collector
from common_ranks import gloo_job

SETUP = {"server": True, "kill_at": "warning[host-silent]"}

dist.init_process_group("gloo")
model, optimizer, x = gloo_job()
for step in range(1000):
    update(model, optimizer, x)
    if (dist.get_rank(), step) == (1, 20):
        signal_own_collector(signal.SIGKILL)

# Expect: warning[host-silent]
# Mentions: beta has stopped reporting, but no rank is seen to wait
