"""Measures what the hooks add to a step, on the smallest one that passes them all: a batch, a module, backward,
`zero_grad` and an update.

Two processes differ by more than that for their memory layout alone. So hook_switch.py compares short blocks of steps
within one process, with the hooks in and out, and this gives the mean over several such processes.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUDGET_US = 3


def run_switch(arguments: list[str], variables: dict[str, str], given: str = "") -> str:
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", **variables}
    command = [sys.executable, str(HERE / "hook_switch.py"), *arguments]
    done = subprocess.run(command, env=environment, input=given, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"hook_switch.py failed:\n{done.stderr}")
    return done.stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--processes", type=int, default=8)
    options = parser.parse_args()
    originals = run_switch(["originals"], {})
    results: list[dict[str, float]] = []
    for _ in range(max(options.processes, 2)):
        with tempfile.TemporaryDirectory() as runs:
            variables = {"LD_PRELOAD": str(options.build / "libstallwatch.so"), "STALLWATCH_DIR": runs}
            results.append(json.loads(run_switch(["compare"], variables, originals)))
        print("a step of {step:.0f} us: hooks in {in:+.2f} us, out again {out again:+.2f} us".format(**results[-1]))
    for arm in ("out again", "in"):
        added = [result[arm] for result in results]
        error = statistics.stdev(added) / len(added) ** 0.5
        print(f"hooks {arm}: {statistics.mean(added):+.2f} us a step (standard error {error:.2f})")
    return 0 if statistics.mean(result["in"] for result in results) <= BUDGET_US else 1


if __name__ == "__main__":
    sys.exit(main())
