"""The job is killed while the collector is not looking, on a kernel that has no pidfd."""

import os
import signal
import time

from common_idle import take_steps
from common_signals import stop_collector_until_exit

SETUP = {"status": -9, "prefix": ["python3", "common_without_pidfd.py"]}

take_steps(7)

time.sleep(1)
stop_collector_until_exit()
os.kill(os.getpid(), signal.SIGKILL)

# Expect: error[process-died]
# Mentions: ended without warning
# Mentions: the cause is unknown
# Mentions: 7 steps had finished
