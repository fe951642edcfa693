"""A server waits long between its requests. That is no slow step, and no evidence for an all-clear."""

import asyncio

import torch
from common import mlp

model, x = mlp(), torch.randn(512, 512)


async def serve():
    with torch.no_grad():
        for _ in range(6):
            model(x)
    await asyncio.sleep(3)
    for request in range(16):
        with torch.no_grad():
            model(x)
        await asyncio.sleep(2 if request == 12 else 0.25)


asyncio.run(serve())

# Expect: nothing
# Mentions: of the time, since the job then waited for requests
