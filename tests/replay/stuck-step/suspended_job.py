"""Five seconds of being stopped, as by Ctrl-Z, are neither a hang nor a slow step."""

import os
import signal
import subprocess

from common_idle import take_steps

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

take_steps(5)

subprocess.Popen(["sh", "-c", f"sleep 5; kill -CONT {os.getpid()}"])
os.kill(os.getpid(), signal.SIGSTOP)

take_steps(5)

# Expect: nothing
