"""Five seconds at a breakpoint are neither a hang nor a slow step."""

import os
import threading

from common_idle import take_steps

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

take_steps(5)

keyboard, keys = os.pipe()
os.dup2(keyboard, 0)
threading.Timer(5, os.write, [keys, b"continue\n"]).start()
breakpoint()

take_steps(5)

# Expect: nothing
