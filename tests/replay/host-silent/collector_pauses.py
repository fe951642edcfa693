"""The second host sends nothing for about 7 s, which is short of the 10 s that make it silent."""

import signal
import threading

import torch.distributed as dist
from common import update
from common_hosts import signal_own_collector
from common_ranks import gloo_job

SETUP = {"server": True}

dist.init_process_group("gloo")
model, optimizer, x = gloo_job()
for step in range(180):
    update(model, optimizer, x)
    if (dist.get_rank(), step) == (1, 20):
        signal_own_collector(signal.SIGSTOP)
        threading.Timer(7, signal_own_collector, [signal.SIGCONT]).start()
dist.destroy_process_group()

# Expect: nothing
# Mentions: on 2 ranks: nothing is wrong
