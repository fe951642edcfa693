"""A hang that ends is said to have ended, and is not also a slow step."""

import time
from pathlib import Path

from common_idle import trial

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 3}}

trial(0.5)

while "error[stuck-step]" not in Path("stderr").read_text():
    time.sleep(0.2)  # culprit
trial(2)

# Expect: error[stuck-step]
# Mentions: stuck-step has ended
