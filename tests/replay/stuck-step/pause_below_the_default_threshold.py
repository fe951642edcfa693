"""The job sleeps after its last step, for less than the default threshold."""

import time

from common_idle import take_steps

take_steps(5)

time.sleep(7)

# Expect: nothing
