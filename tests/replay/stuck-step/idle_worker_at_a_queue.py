"""One worker waits at a queue of trials that is empty, while the other trains."""

import time

from common_idle import fork, trial

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

tasks = fork.Queue()


def work():
    for seconds in iter(tasks.get, None):
        trial(seconds)


workers = [fork.Process(target=work) for _ in range(2)]
for worker, seconds in zip(workers, [0.5, 5]):
    worker.start()
    tasks.put(seconds)
time.sleep(6)
for _ in workers:
    tasks.put(None)
for worker in workers:
    worker.join()

# Expect: nothing
