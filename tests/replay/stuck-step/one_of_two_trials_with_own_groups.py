"""One trial hangs and is ended by stallwatch, while another trains on. Each is rank 0 of a group of its own."""

import signal
import time

import torch
from common_idle import fork, trial

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2, "STALLWATCH_KILL_STUCK": 2}}


def hang():
    time.sleep(1000)  # culprit


def begin(work):
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    work()


def train_until_told():
    while not enough.is_set():
        trial(0.1)


enough = fork.Event()
healthy = fork.Process(target=begin, args=[train_until_told])
hung = fork.Process(target=begin, args=[lambda: trial(0.5, hang)])
healthy.start()
time.sleep(0.5)
hung.start()
hung.join()
enough.set()
healthy.join()
assert (hung.exitcode, healthy.exitcode) == (-signal.SIGTERM, 0)

# Expect: error[stuck-step]
# Mentions: ended by stallwatch
