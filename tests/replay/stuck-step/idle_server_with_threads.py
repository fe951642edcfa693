"""A thread of an HTTP server has trained and ended, and the server waits for requests."""

import http.server
import threading

from common_idle import trial

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
threading.Thread(target=trial, args=[0.5, threading.Timer(5, server.shutdown).start]).start()
server.serve_forever()

# Expect: nothing
