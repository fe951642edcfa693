"""Joblib keeps its workers after their trials, while the parent does something else."""

import time

from common_idle import trial
from joblib import Parallel, delayed

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

Parallel(2)(delayed(trial)(seconds) for seconds in [1, 1])
time.sleep(5)

# Expect: nothing
