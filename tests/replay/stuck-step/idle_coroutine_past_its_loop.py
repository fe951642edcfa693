"""A server's coroutine has left its training loop, and waits for something else."""

import asyncio

from common_idle import build, x

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}


async def fit(model, optimizer):
    for _ in range(20):
        model(x).sum().backward()
        optimizer.step()
    await asyncio.sleep(5)


async def serve():
    async with await asyncio.start_server(print, "127.0.0.1", 0):
        model, optimizer = build()
        await fit(model, optimizer)


asyncio.run(serve())

# Expect: nothing
