"""Scores the findings on healthy training, known and planted faults, lack of memory and rebuilt public reports."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import score_exhausting
import score_faulty
import score_healthy
import score_planted
import score_reports
from watching import Watcher

WORKLOADS = {
    "healthy": score_healthy.NAMES,
    "faulty": score_faulty.NAMES,
    "memory": score_exhausting.NAMES,
    "reports": score_reports.NAMES,
}
GROUPS = {**WORKLOADS, "packages": list(score_healthy.PROGRAMS)}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def absolute(text: str) -> Path:
    return Path(text).resolve()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/score", description=__doc__)
    parts = "healthy, packages (the healthy programs on public packages), faulty, memory, planted, reports"
    parser.add_argument("names", nargs="*", help=f"{parts}, or single workloads (default: all)")
    parser.add_argument("--build", type=absolute, required=True, metavar="FOLDER", help="must come first")
    parser.add_argument("--runs", type=positive, help="of each (default: 3, but 1 of each draw)")
    parser.add_argument("--jobs", type=positive, default=1, help="runs at a time; each needs a free core")
    parser.add_argument("--keep", type=absolute, metavar="FOLDER", help="keep each run's files, log and trace there")
    parser.add_argument("--seed", type=int, default=1, help="of the planted faults (default: 1)")
    parser.add_argument("--draws", type=positive, default=100, help="how many faults to plant (default: 100)")
    parser.add_argument("--draw", type=positive, nargs="+", metavar="N", help="plant only the faults of these numbers")
    options = parser.parse_args()
    known = ["planted", *GROUPS, *(name for names in WORKLOADS.values() for name in names)]
    for name in options.names:
        if name not in known:
            parser.error(f"nothing is called {name}; choose from {', '.join(known)}")
    return options


def main() -> int:
    options = parse_options()
    watcher = Watcher(options.build, options.jobs, options.keep)
    asked = options.names or ([] if options.draw else [*WORKLOADS, "planted"])
    chosen = {name for each in asked for name in GROUPS.get(each, [each])}
    healthy, faulty, memory, reports = ([name for name in names if name in chosen] for names in WORKLOADS.values())
    passed = []
    if healthy:
        passed.append(score_healthy.score(watcher, healthy, options.runs or 3))
    if faulty:
        passed.append(score_faulty.score(watcher.for_gains(), faulty, options.runs or 3))
    if memory:
        passed.append(score_exhausting.score(watcher, memory))
    if options.draw or "planted" in chosen:
        numbers = options.draw or range(1, options.draws + 1)
        passed.append(score_planted.score(watcher, options.seed, numbers, options.runs or 1))
    if reports:
        passed.append(score_reports.score(watcher.for_gains(), reports, options.runs or 3))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
