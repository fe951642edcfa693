"""Measures what the shim adds to a kernel launch and to the error check that PyTorch makes after it.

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

# Many short trials, so that some are not interrupted.
MEASURE = """
import ctypes, sys, torch
loop = ctypes.CDLL(sys.argv[1]).TimeLaunches
loop.restype = ctypes.c_double
print(*(loop(100) for _ in range(1000)))
"""


def measure(build: Path, variables: dict[str, str]) -> list[float]:
    command = [sys.executable, "-c", MEASURE, str(build / "tools/benchmarks/liblaunch_loop.so")]
    done = subprocess.run(command, env={**os.environ, **variables}, stdout=subprocess.PIPE, check=True)
    return [float(trial) for trial in done.stdout.split()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    parser.add_argument("--pairs", type=int, default=3, help="of a bare and a watched process")
    options = parser.parse_args()
    build = options.build.resolve()
    bare: list[float] = []
    wrapped: list[float] = []
    with tempfile.TemporaryDirectory() as runs:
        for _ in range(options.pairs):
            bare += measure(build, {"LD_PRELOAD": ""})
            wrapped += measure(build, {"LD_PRELOAD": str(build / "libstallwatch.so"), "STALLWATCH_DIR": runs})
    if min(bare + wrapped) < 0:
        sys.exit("a launch failed")
    for name, trials in (("bare", bare), ("wrapped", wrapped)):
        print(f"{name:8} median {statistics.median(trials):5.1f} ns, best {min(trials):5.1f} ns")
    added = statistics.median(wrapped) - statistics.median(bare)
    print(f"added    median {added:5.1f} ns, of a budget of {BUDGET_NS} ns")
    return 0 if added <= BUDGET_NS else 1


if __name__ == "__main__":
    sys.exit(main())
