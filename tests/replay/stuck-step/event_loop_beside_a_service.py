"""An event loop hangs. A child that listens on a port does not make the job a server."""

import asyncio
import subprocess
import sys

from common_idle import trial

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}

service = "import socket, time; port = socket.create_server(('127.0.0.1', 0)); time.sleep(1000)"
subprocess.Popen([sys.executable, "-c", service])
trial(0.5)
asyncio.run(asyncio.sleep(1000))  # culprit

# Expect: error[stuck-step]
