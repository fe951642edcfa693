"""Each step runs an event loop, and one never ends. A port for metrics does not make the job a server."""

import asyncio
import socket

from common_idle import build, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 3}, "kill_at": "error[stuck-step]"}

port = socket.create_server(("127.0.0.1", 0))
model, optimizer = build()
for step in range(30):
    learn(model, optimizer)
    asyncio.run(asyncio.sleep(1000 if step == 20 else 0))  # culprit

# Expect: error[stuck-step]
