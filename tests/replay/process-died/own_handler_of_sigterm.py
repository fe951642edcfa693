"""The job's own handler of SIGTERM sets the exit status."""

import os
import signal
import sys
import time

from common_idle import take_steps

SETUP = {"status": 7}

take_steps(7)

signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(100)

# Expect: nothing
# Mentions: ended with status 7
