"""A server's coroutine waits at a full queue in the middle of its training."""

import asyncio

from common_idle import build, x

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 3}, "kill_at": "error[stuck-step]"}


async def fit(model, optimizer):
    results = asyncio.Queue(20)
    for step in range(30):
        model(x).sum().backward()
        optimizer.step()
        await results.put(step)  # culprit


async def serve():
    async with await asyncio.start_server(print, "127.0.0.1", 0):
        await fit(*build())


asyncio.run(serve())

# Expect: error[stuck-step]
