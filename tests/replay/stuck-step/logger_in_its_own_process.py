"""The job hangs between steps, while a logger in a child process goes on sending."""

import os
import time

from common_idle import trial
from common_uploads import send_metrics, start_server

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}

server = start_server()

if os.fork() == 0:
    send_metrics(server)
trial(3)
time.sleep(1000)  # culprit

# Expect: error[stuck-step]
