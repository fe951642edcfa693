"""The job and its collector are both stopped for five seconds, as in a paused container."""

import os
import subprocess

from common_idle import trial
from common_signals import collector_pid

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 3}}

trial(2)
both = f"{os.getpid()} {collector_pid()}"
subprocess.Popen(["sh", "-c", f"kill -STOP {both}; sleep 5; kill -CONT {both}"])
trial(7)

# Expect: nothing
