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
BUDGET_US = 5


def run_switch(mode: str, build: Path, on_gpu: bool, originals: str = "") -> str:
    command = [sys.executable, str(HERE / "hook_switch.py"), mode, "one weight on a GPU" if on_gpu else "one weight"]
    with tempfile.TemporaryDirectory() as runs:
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "STALLWATCH_DIR": runs}
        if mode == "compare":
            environment["LD_PRELOAD"] = str(build / "libstallwatch.so")
        if on_gpu:
            environment["FAKE_GPU_BUILD"] = str(build / "tests/fake_gpu")
            command.insert(0, str(HERE.parents[1] / "tests/fake_gpu/run"))
        done = subprocess.run(command, env=environment, input=originals, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"hook_switch.py failed:\n{done.stderr}")
    return done.stdout


def measure(build: Path, on_gpu: bool, processes: int) -> float:
    originals = run_switch("originals", build, on_gpu)
    results = [json.loads(run_switch("compare", build, on_gpu, originals)) for _ in range(processes)]
    means = {name: statistics.mean(result[name] for result in results) for name in results[0]}
    print(f"On the {'GPU stand-in' if on_gpu else 'CPU'}, {means['step']:.0f} us a step")
    for arm in ("in", "out again"):
        error = statistics.stdev(result[arm] for result in results) / processes**0.5
        print(f"  hooks {arm}: {means[arm]:+.2f} us (standard error {error:.2f})", flush=True)
    return float(means["in"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--processes", type=int, default=8)
    options = parser.parse_args()
    added_us = [measure(options.build, on_gpu, max(options.processes, 2)) for on_gpu in (False, True)]
    return 0 if max(added_us) <= BUDGET_US else 1


if __name__ == "__main__":
    sys.exit(main())
