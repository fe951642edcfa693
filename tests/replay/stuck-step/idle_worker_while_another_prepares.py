"""One worker waits at a queue of trials that is empty, while the other prepares its first trial."""

from common import running
from common_idle import fork, trial

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

tasks, results = fork.Queue(), fork.Queue()


def work():
    for seconds in iter(tasks.get, None):
        sum(1 for _ in running(seconds))
        trial(0.3)
        results.put(seconds)


workers = [fork.Process(target=work) for _ in range(2)]
for worker, seconds in zip(workers, [0.5, 5]):
    worker.start()
    tasks.put(seconds)
print([results.get(), results.get()])
for _ in workers:
    tasks.put(None)

# Expect: nothing
