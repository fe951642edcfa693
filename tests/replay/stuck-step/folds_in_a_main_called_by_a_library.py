"""A loop over folds waits for an evaluator's score, in a main function that a library calls."""

import queue
import socket

from common_idle import build, launch, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}


def main():
    _port, scores = socket.create_server(("127.0.0.1", 0)), queue.Queue()
    for _fold in range(5):
        learn(*build(), 20)
        scores.get()  # culprit


launch(main)

# Expect: error[stuck-step]
