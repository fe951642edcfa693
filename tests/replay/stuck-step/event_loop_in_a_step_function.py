"""Each step calls a function that runs an event loop, and one never ends, beside a port for metrics."""

import asyncio
import socket

from common_idle import build, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 3}, "kill_at": "error[stuck-step]"}

port = socket.create_server(("127.0.0.1", 0))
model, optimizer = build()


def take_step(step):
    learn(model, optimizer)
    asyncio.run(asyncio.sleep(1000 if step == 20 else 0))  # culprit


for step in range(30):
    take_step(step)

# Expect: error[stuck-step]
