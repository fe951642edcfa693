"""In a server, each step is a coroutine, and one of them never ends."""

import asyncio
import time

from common_idle import build, x

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}


async def take_step(model, optimizer, step):
    model(x).sum().backward()
    optimizer.step()
    time.sleep(0.02)
    await asyncio.sleep(1000 if step == 20 else 0)  # culprit


async def serve():
    model, optimizer = build()
    async with await asyncio.start_server(print, "127.0.0.1", 0):
        for step in range(30):
            await take_step(model, optimizer, step)


asyncio.run(serve())

# Expect: error[stuck-step]
