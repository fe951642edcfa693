"""A step waits for a connection between its forward and its backward pass."""

import socket
import time

import torch
from common import mlp

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}

model, port = mlp(16), socket.create_server(("127.0.0.1", 0))
for step in range(50):
    loss = model(torch.ones(8, 16)).sum()
    time.sleep(0.02)
    if step == 40:
        port.accept()  # culprit
    loss.backward()

# Expect: error[stuck-step]
