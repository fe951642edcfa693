"""A pool's worker hangs within its task."""

import time

from common_idle import fork, trial

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}


def hang():
    time.sleep(1000)  # culprit


fork.Pool(2).apply(trial, [0.5, hang])

# Expect: error[stuck-step]
