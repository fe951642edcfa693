"""A script has trained, and then runs an event loop beside a port."""

import asyncio
import socket

from common_idle import build, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 3}}

port = socket.create_server(("127.0.0.1", 0))
model, optimizer = build()
for _ in range(20):
    learn(model, optimizer)
asyncio.run(asyncio.sleep(5))

# Expect: nothing
