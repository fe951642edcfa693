"""Measures what the hooks add to a step, on the smallest one that passes them all: a batch, a module, backward,
`zero_grad` and an update.

Two processes differ by several percent for their memory layout alone, which is more than the hooks. So this starts
them many times, on one core, and takes from each a low quantile of its short blocks: one that nothing interrupted.
"""

from __future__ import annotations

import argparse
import os
import random
import statistics
import sys
from pathlib import Path

from trainer import Trainer

BUDGET_US = 3
WATCHERS = ("bare", "bare again", "stallwatch")


def measure(build: Path) -> dict[str, float]:
    trainers = {watcher: Trainer(watcher, build) for watcher in WATCHERS}
    blocks: dict[str, list[float]] = {watcher: [] for watcher in WATCHERS}
    for trainer in trainers.values():
        os.sched_setaffinity(trainer.pid, {max(os.sched_getaffinity(0))})
    for _ in range(150):
        for watcher in random.sample(WATCHERS, len(WATCHERS)):
            trainers[watcher].run("one weight", 5)  # warms the caches
            blocks[watcher].append(trainers[watcher].run("one weight", 20))
    for trainer in trainers.values():
        trainer.finish()
    return {watcher: statistics.quantiles(times, n=10)[0] * 1e6 for watcher, times in blocks.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--generations", type=int, default=15, help="of processes")
    options = parser.parse_args()
    generations = []
    for _ in range(max(options.generations, 2)):
        generations.append(measure(options.build))
        print(", ".join(f"{watcher} {step_us:.1f} us" for watcher, step_us in generations[-1].items()), flush=True)
    again = [times["bare again"] - times["bare"] for times in generations]
    added = [times["stallwatch"] - (times["bare"] + times["bare again"]) / 2 for times in generations]
    for name, differences in (("bare again", again), ("stallwatch", added)):
        error = statistics.stdev(differences) / len(differences) ** 0.5
        print(f"{name}: {statistics.mean(differences):+.1f} us a step (standard error {error:.1f})")
    return 0 if statistics.mean(added) <= BUDGET_US else 1


if __name__ == "__main__":
    sys.exit(main())
