"""A job that stallwatch ends for being stuck has not also died."""

import time

from common_idle import take_steps

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2, "STALLWATCH_KILL_STUCK": 3}, "status": -15}

take_steps(5)

time.sleep(1000)  # culprit

# Expect: error[stuck-step]
# Mentions: ended by stallwatch
