"""One worker of a Pool has no trial left. The pool has replaced its first workers, from a thread of its own."""

import time

from common_idle import fork, trial

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

with fork.Pool(2, maxtasksperchild=2) as pool:
    pool.map(time.sleep, [0.2] * 4, chunksize=1)
    print(pool.map(trial, [0.5, 5], chunksize=1))

# Expect: nothing
