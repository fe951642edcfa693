"""The script has ended, and the interpreter waits for a thread that writes a log for ever."""

import time

from common_idle import trial
from common_uploads import in_thread

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}


def monitor():
    with open("log", "wb", buffering=0) as log:
        while True:
            log.write(bytes(200))
            time.sleep(0.1)


in_thread(monitor, daemon=False)
trial(2)

# Expect: error[stuck-step]
