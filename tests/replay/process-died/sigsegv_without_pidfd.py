"""The job gets SIGSEGV on a kernel that has no pidfd, where the cause shows only until the process is reaped."""

import os
import signal
import time

from common_idle import take_steps

SETUP = {"status": -11, "prefix": ["python3", "common_without_pidfd.py"]}

take_steps(7)

time.sleep(1)  # culprit
os.kill(os.getpid(), signal.SIGSEGV)  # culprit

# Expect: error[process-died]
# Mentions: was killed by SIGSEGV
# Mentions: 7 steps had finished
# Never mentions: out of memory
