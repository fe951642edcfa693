"""One worker of a ProcessPoolExecutor has no trial left, while the other trains."""

import concurrent.futures

from common_idle import fork, trial

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

with concurrent.futures.ProcessPoolExecutor(2, fork) as pool:
    print(list(pool.map(trial, [0.5, 5])))

# Expect: nothing
