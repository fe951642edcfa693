"""A main function trains and then serves. The library's loop that called it is no training loop."""

import asyncio
import socket

from common_idle import build, launch, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 3}}


def main():
    learn(*build(), 20)
    with socket.create_server(("127.0.0.1", 0)):
        asyncio.run(asyncio.sleep(5))


launch(main)

# Expect: nothing
