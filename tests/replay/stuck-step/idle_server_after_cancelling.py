"""A server has cancelled the coroutine that trained."""

import asyncio

from common_idle import build, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 3}}


async def fit(model, optimizer):
    while True:
        learn(model, optimizer)
        await asyncio.sleep(0.02)


async def serve():
    async with await asyncio.start_server(print, "127.0.0.1", 0):
        training = asyncio.create_task(fit(*build()))
        await asyncio.sleep(0.5)
        training.cancel()
        await asyncio.sleep(5)


asyncio.run(serve())

# Expect: nothing
