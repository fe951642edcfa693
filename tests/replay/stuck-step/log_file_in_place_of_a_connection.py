"""A loop polls, and logs to a file that has the descriptor of an earlier connection."""

import socket
import time

from common_idle import trial
from common_uploads import start_server

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}

server = start_server()

trial(0.5)
socket.create_connection(server).close()
with open("log", "wb", buffering=0) as log:
    while True:
        log.write(bytes(300))
        time.sleep(0.01)  # culprit

# Expect: error[stuck-step]
