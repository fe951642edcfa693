"""A server's coroutine has trained, with a pause in each step, and has returned."""

import asyncio

from common_idle import build, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 3}}


async def fit(model, optimizer):
    for _ in range(20):
        learn(model, optimizer)
        await asyncio.sleep(0.02)


async def serve():
    async with await asyncio.start_server(print, "127.0.0.1", 0):
        await fit(*build())
        await asyncio.sleep(5)


asyncio.run(serve())

# Expect: nothing
