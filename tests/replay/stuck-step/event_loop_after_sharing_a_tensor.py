"""An event loop hangs. The socket on which multiprocessing shares tensors does not make the job a server."""

import asyncio

import torch
from common_idle import trial

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}

torch.multiprocessing.SimpleQueue().put(torch.ones(1))
trial(0.5)
asyncio.run(asyncio.sleep(1000))  # culprit

# Expect: error[stuck-step]
