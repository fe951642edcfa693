"""No step for five seconds, while a child process computes."""

import subprocess

from common_idle import take_steps

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

take_steps(5)

subprocess.run(["timeout", "5", "sh", "-c", "while :; do :; done"])

# Expect: nothing
# Mentions: still working on
