"""A loop that hands each step to a pool's thread waits for a batch."""

import concurrent.futures
import queue

from common_idle import build, feed, learn

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}

made, batches = build(), feed(queue.Queue(), 20)
with concurrent.futures.ThreadPoolExecutor(1) as pool:
    while True:
        batches.get()  # culprit
        pool.submit(learn, *made).result()

# Expect: error[stuck-step]
