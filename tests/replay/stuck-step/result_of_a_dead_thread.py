"""A child waits for the result of a thread that has trained and died."""

import queue
import threading
import time

from common_idle import build, fork, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}


def work():
    threading.Thread(target=lambda: (learn(*build(), 20), 1 / 0)).start()
    queue.Queue().get()  # culprit


fork.Process(target=work).start()
time.sleep(1000)

# Expect: error[stuck-step]
