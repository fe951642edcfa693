"""The job waits for a child, whose output it does not read."""

import subprocess

from common_idle import take_steps

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}

take_steps(5)

subprocess.Popen(["yes"], stdout=subprocess.PIPE).wait()  # culprit

# Expect: error[stuck-step]
# Mentions: communicate()
