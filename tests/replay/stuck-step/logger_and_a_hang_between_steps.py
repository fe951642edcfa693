"""The job hangs between steps, while a logger goes on sending."""

import time

from common_idle import trial
from common_uploads import in_thread, send_metrics, start_server

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}

in_thread(send_metrics, start_server())
trial(2)
time.sleep(1000)  # culprit

# Expect: error[stuck-step]
