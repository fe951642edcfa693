"""A server's coroutine has trained for one task, and waits for the next."""

import asyncio

from common_idle import build, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 3}}


async def work(tasks):
    while True:
        await tasks.get()
        learn(*build(), 20)


async def serve():
    async with await asyncio.start_server(print, "127.0.0.1", 0):
        tasks = asyncio.Queue()
        tasks.put_nowait(0)
        worker = asyncio.create_task(work(tasks))
        await asyncio.sleep(6)
        worker.cancel()


build()
asyncio.run(serve())

# Expect: nothing
