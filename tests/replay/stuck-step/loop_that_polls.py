"""The job polls for a file that never comes."""

import os
import time

from common_idle import take_steps

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}

take_steps(5)

while not os.path.exists("never"):
    time.sleep(0.05)  # culprit

# Expect: error[stuck-step]
# Mentions: sleeps
