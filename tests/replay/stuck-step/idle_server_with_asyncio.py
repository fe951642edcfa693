"""An asyncio server has trained, and waits for requests."""

import asyncio

from common_idle import trial

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 3}}


async def serve():
    async with await asyncio.start_server(print, "127.0.0.1", 0):
        trial(0.5)
        await asyncio.sleep(5)


asyncio.run(serve())

# Expect: nothing
