"""No step for five seconds, while a checkpoint is written bit by bit."""

import time

from common_idle import take_steps

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

take_steps(5)

with open("checkpoint", "wb", buffering=0) as file:
    for _ in range(50):
        file.write(bytes(1 << 16))
        time.sleep(0.1)

# Expect: nothing
