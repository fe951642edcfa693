"""The job gets SIGSEGV after seven steps."""

import os
import signal
import time

from common_idle import take_steps

SETUP = {"status": -11}

take_steps(7)

time.sleep(1)  # culprit
os.kill(os.getpid(), signal.SIGSEGV)  # culprit

# Expect: error[process-died]
# Mentions: was killed by SIGSEGV
# Mentions: 7 steps had finished
# Never mentions: out of memory
