"""A server's worker process has no task left."""

import http.server
import threading

from common_idle import build, feed, fork, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}


def work(tasks):
    for _ in iter(tasks.get, None):
        learn(*build(), 20)


build()
fork.Process(target=work, args=[feed(fork.Queue(), 1)], daemon=True).start()
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
threading.Timer(6, server.shutdown).start()
server.serve_forever()

# Expect: nothing
