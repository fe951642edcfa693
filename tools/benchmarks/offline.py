"""Times `stallwatch report`: beside Holistic Trace Analysis on profiler traces, and alone on long runs.

usage: python tools/benchmarks/offline.py [--hta-python PYTHON FOLDER...]

Each FOLDER holds one job's profiler traces. PYTHON must be able to import `hta`; the time that takes is left out
of the comparison.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

BUILD = Path(os.environ.get("STALLWATCH_BUILD", Path(__file__).resolve().parents[2] / "build"))
# The part of its analysis that a report also gives.
HTA_ANALYSIS = """
import sys, time
from hta.trace_analysis import TraceAnalysis
start = time.perf_counter()
analysis = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True)
analysis.get_temporal_breakdown(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
print("analysis took", time.perf_counter() - start)
"""


class Cost(NamedTuple):
    wall_s: float
    peak_mib: float

    def __str__(self) -> str:
        return f"{self.wall_s:.3f} s, {self.peak_mib:.0f} MiB"


def measure(*command: str | Path) -> Cost | None:
    """None if the command fails. GNU time starts it, since a child of Python would inherit Python's peak memory."""
    with tempfile.NamedTemporaryFile("r") as usage:
        start = time.perf_counter()
        done = subprocess.run(["time", "-f", "%M", "-o", usage.name, *command], capture_output=True)
        wall_s = time.perf_counter() - start
        peak_kib = float(usage.read().splitlines()[-1])
    if own := re.search(rb"^analysis took (\S+)", done.stdout, re.M):
        wall_s = float(own[1])
    return Cost(wall_s, peak_kib / 1024) if done.returncode == 0 else None


def best(costs: list[Cost | None]) -> Cost | None:
    found = [cost for cost in costs if cost]
    return Cost(*map(min, zip(*found))) if len(found) == len(costs) else None


def compare(python: str, folders: list[Path], rounds: int) -> None:
    if not measure(python, "-c", "import hta"):
        raise SystemExit(f"{python} cannot import hta; pip install HolisticTraceAnalysis")
    print("| Trace | stallwatch | HTA | Faster | Memory |\n|---|---|---|--:|--:|")
    for folder in folders:
        pairs = [
            (measure(BUILD / "stallwatch", "report", folder), measure(python, "-c", HTA_ANALYSIS, folder))
            for _ in range(rounds)
        ]
        ours, theirs = (best(list(costs)) for costs in zip(*pairs))
        ratios = "|"
        if ours and theirs:
            ratios = f"{theirs.wall_s / ours.wall_s:.0f}x | 1/{theirs.peak_mib / ours.peak_mib:.0f}"
        print(f"| {folder.name} | {ours or 'fails'} | {theirs or 'fails'} | {ratios} |", flush=True)


def long_runs(rounds: int) -> None:
    print("| Steps | A step | Trace | Allowed | `report` | `report --html` |\n|--:|--:|--:|--:|---|---|")
    for steps, step_ms in [(250_000, 100), (500_000, 100), (1_000_000, 100), (1_000_000, 3)]:
        with tempfile.TemporaryDirectory() as folder:
            generator = BUILD / "tools/benchmarks/synthetic_trace"
            subprocess.run([generator, f"{folder}/trace.swt", str(steps), "1", str(step_ms)], check=True)
            size_mib = sum(file.stat().st_size for file in Path(folder).iterdir()) / 2**20
            allowed_mib = steps * (200 + 1024 * step_ms / 1000) / 2**20
            text, page = (
                best([measure(BUILD / "stallwatch", "report", *options, folder) for _ in range(rounds)])
                for options in ([], ["--html", "-"])
            )
        print(
            f"| {steps:,} | {step_ms} ms | {size_mib:.0f} MiB | {allowed_mib:.0f} MiB | {text} | {page} |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hta-python", metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=3, help="of which the best counts")
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    if bool(arguments.folders) != bool(arguments.hta_python):
        parser.error("--hta-python and the folders go together")
    if arguments.folders:
        compare(arguments.hta_python, arguments.folders, arguments.rounds)
    else:
        long_runs(arguments.rounds)


if __name__ == "__main__":
    main()
