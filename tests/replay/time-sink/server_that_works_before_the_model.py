"""Each request's thread computes in Python before it calls the model, while the sampled thread waits."""

import asyncio
import threading
import time

import torch
from common import mlp, running

model, x = mlp(), torch.randn(1024, 512)


@torch.no_grad()
def handle(reply):
    until = time.monotonic() + 0.03
    while time.monotonic() < until:
        sum(range(10_000))
    model(x)
    reply()


async def serve():
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    for _ in running():
        done.clear()
        thread = threading.Thread(target=handle, args=[lambda: loop.call_soon_threadsafe(done.set)])
        thread.start()
        await done.wait()
        thread.join()


asyncio.run(serve())

# Expect: nothing
# Mentions: of the time, since the job then waited for requests
