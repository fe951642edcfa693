"""An asyncio server has trained, and waits for requests on a Unix socket."""

import asyncio

from common_idle import trial

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}


async def serve():
    async with await asyncio.start_unix_server(print, "socket"):
        trial(0.5)
        await asyncio.sleep(5)


asyncio.run(serve())

# Expect: nothing
