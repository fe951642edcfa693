"""Measures what the hooks add to a step, on the smallest one that passes them all: a batch, a module, backward,
`zero_grad` and an update. The least time of many short blocks is that of one which nothing interrupted."""

from __future__ import annotations

import argparse
import statistics
import sys
from pathlib import Path

from trainer import Trainer

BUDGET_US = 3
WATCHERS = ("bare", "bare again", "stallwatch")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--generations", type=int, default=5, help="of processes, which differ by their layout")
    options = parser.parse_args()
    added: dict[str, list[float]] = {watcher: [] for watcher in WATCHERS[1:]}
    for _ in range(options.generations):
        trainers = {watcher: Trainer(watcher, options.build, ["setarch", "-R"]) for watcher in WATCHERS}
        rounds = [{watcher: each.run("one weight", 10) for watcher, each in trainers.items()} for _ in range(1000)]
        least = {watcher: min(times[watcher] for times in rounds) * 1e6 for watcher in WATCHERS}
        print(", ".join(f"{watcher} {step_us:.1f} us" for watcher, step_us in least.items()), flush=True)
        for watcher, differences in added.items():
            differences.append(least[watcher] - least["bare"])
        for trainer in trainers.values():
            trainer.finish()
    for watcher, differences in added.items():
        print(f"{watcher}: {statistics.median(differences):+.1f} us a step")
    return 0 if statistics.median(added["stallwatch"]) <= BUDGET_US else 1


if __name__ == "__main__":
    sys.exit(main())
