"""A learner's thread waits for a batch in the middle of a fold, in a process that listens on a port."""

import queue
import socket
import threading
import time

from common_idle import build, feed, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}


def work(batches):
    for _fold in range(5):
        model, optimizer = build()
        for _ in iter(batches.get, None):  # culprit
            learn(model, optimizer)


port = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=work, args=[feed(queue.Queue(), 20)]).start()
time.sleep(1000)

# Expect: error[stuck-step]
