"""A job that fails by `os._exit` has not died, but is not told that nothing is wrong."""

import os

from common_idle import take_steps

SETUP = {"status": 1}

take_steps(7)

os._exit(1)

# Expect: nothing
# Mentions: no stall before it ended with an error
# Mentions: ended with status 1
# Never mentions: nothing is wrong
