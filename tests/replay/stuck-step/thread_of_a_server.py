"""A server's thread hangs within the task that trains."""

import http.server
import threading
import time

from common_idle import trial

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}


def hang():
    time.sleep(1000)  # culprit


threading.Thread(target=trial, args=[0.5, hang]).start()
http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler).serve_forever()

# Expect: error[stuck-step]
