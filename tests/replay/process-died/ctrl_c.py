"""Ctrl-C is a request to end, and no death."""

import os
import signal
import time

from common_idle import take_steps

SETUP = {"status": -2}

take_steps(7)

signal.signal(signal.SIGINT, signal.default_int_handler)
os.kill(os.getpid(), signal.SIGINT)
time.sleep(100)

# Expect: nothing
# Mentions: ended by Ctrl-C
