"""A loop over folds waits for an evaluator's score. Its port for metrics does not make it a server."""

import queue
import socket

from common_idle import build, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 3}, "kill_at": "error[stuck-step]"}

port, scores = socket.create_server(("127.0.0.1", 0)), queue.Queue()
for _fold in range(5):
    learn(*build(), 20)
    scores.get()  # culprit

# Expect: error[stuck-step]
