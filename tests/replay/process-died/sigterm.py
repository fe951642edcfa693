"""SIGTERM is a request to end, and no death."""

import os
import signal

from common_idle import take_steps

SETUP = {"status": -15}

take_steps(7)

os.kill(os.getpid(), signal.SIGTERM)

# Expect: nothing
# Mentions: ended by SIGTERM
