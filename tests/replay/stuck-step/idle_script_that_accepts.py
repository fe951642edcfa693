"""A script has trained, and then waits for connections."""

import socket
import threading

from common_idle import build, x

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 3}}

port = socket.create_server(("127.0.0.1", 0))
model, optimizer = build()
for _ in range(20):
    model(x).sum().backward()
    optimizer.step()
threading.Timer(5, socket.create_connection, [port.getsockname()]).start()
port.accept()

# Expect: nothing
