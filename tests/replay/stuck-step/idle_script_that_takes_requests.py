"""A script has trained, and then takes requests from a queue."""

import queue
import socket
import threading

from common_idle import build, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 3}}

port, requests = socket.create_server(("127.0.0.1", 0)), queue.Queue()
learn(*build(), 20)
threading.Timer(5, requests.put, [None]).start()
while requests.get():
    pass

# Expect: nothing
