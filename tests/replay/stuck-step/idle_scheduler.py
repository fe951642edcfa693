"""A scheduler has handed a job to a pool's thread, and waits until the next one is due."""

import concurrent.futures
import threading

from common_idle import trial

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

with concurrent.futures.ThreadPoolExecutor(1) as pool:
    pool.submit(trial, 0.5)
    threading.Event().wait(5.5)

# Expect: nothing
