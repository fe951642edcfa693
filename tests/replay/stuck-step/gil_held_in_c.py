"""A C function never returns, and holds the GIL."""

import ctypes

from common_idle import take_steps

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 3}, "kill_at": "error[stuck-step]"}

take_steps(5)

ctypes.PyDLL(None).pause()  # culprit

# Expect: error[stuck-step]
# Mentions: training thread
