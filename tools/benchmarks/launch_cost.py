"""Measures what the shim adds to a kernel launch with the error check that PyTorch makes after it, and to cuBLAS.

Run it with a Python that has PyTorch, whose import starts the shim. It needs no GPU.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

BUDGET_NS = 25
LOOPS = {"a launch": "TimeLaunches", "a call of cuBLAS": "TimeProducts"}

# Many short trials, so that some are not interrupted.
MEASURE = """
import ctypes, sys, torch
loop = ctypes.CDLL(sys.argv[1])[sys.argv[2]]
loop.restype = ctypes.c_double
print(*(loop(100) for _ in range(1000)))
"""


def measure(build: Path, loop: str, variables: dict[str, str]) -> list[float]:
    command = [sys.executable, "-c", MEASURE, str(build / "tools/benchmarks/liblaunch_loop.so"), loop]
    done = subprocess.run(command, env={**os.environ, **variables}, stdout=subprocess.PIPE, check=True)
    return [float(trial) for trial in done.stdout.split()]


def added_ns(build: Path, loop: str, pairs: int) -> float:
    bare: list[float] = []
    wrapped: list[float] = []
    with tempfile.TemporaryDirectory() as runs:
        for _ in range(pairs):
            bare += measure(build, loop, {"LD_PRELOAD": ""})
            wrapped += measure(build, loop, {"LD_PRELOAD": str(build / "libstallwatch.so"), "STALLWATCH_DIR": runs})
    if min(bare + wrapped) < 0:
        sys.exit("a launch failed")
    for name, trials in (("bare", bare), ("wrapped", wrapped)):
        print(f"  {name:8} median {statistics.median(trials):5.1f} ns, best {min(trials):5.1f} ns")
    return statistics.median(wrapped) - statistics.median(bare)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    parser.add_argument("--pairs", type=int, default=3, help="of a bare and a watched process")
    options = parser.parse_args()
    costs = []
    for name, loop in LOOPS.items():
        print(name)
        costs.append(added_ns(options.build.resolve(), loop, options.pairs))
        print(f"  added    median {costs[-1]:5.1f} ns, of a budget of {BUDGET_NS} ns")
    return 0 if max(costs) <= BUDGET_NS else 1


if __name__ == "__main__":
    sys.exit(main())
