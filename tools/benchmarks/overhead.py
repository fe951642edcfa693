"""Measures what watching costs a training loop, beside other watchers. tools/benchmark runs it.

Two processes differ by a few percent for their memory layout alone, and a shared machine drifts by as much within
seconds. So each process times many pairs of short blocks, with its watcher switched on for one block of each pair.
Each process gives one figure, and the interval is that of the mean over the processes. The watcher `nothing` shows what
this can resolve.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from trainer import HERE, PATIENCE_S, command_and_variables, steady_malloc

OWN_WATCHERS = ["nothing", "stallwatch", "its hooks alone"]
PEERS = ["py-spy", "TraceML", "torch.profiler"]


class Workload(NamedTuple):
    seconds: float  # in each process; a workload whose steps vary more needs longer
    # These are the most by which stallwatch may slow a step.
    max_share: float = math.inf
    max_added_s: float = math.inf

    def is_missed_by(self, slowdown: Slowdown) -> bool:
        return slowdown.share > self.max_share or slowdown.added_s > self.max_added_s


WORKLOADS = {
    "cpu": {
        "one weight": Workload(1, max_added_s=5e-6),
        "tiny MLP": Workload(3, max_share=0.02),
        "200 modules": Workload(4, max_share=0.005),
        "small transformer": Workload(8, max_share=0.005),
    },
    "gpu": {"one weight on a GPU": Workload(1, max_added_s=5e-6), "launch-bound": Workload(20, max_share=0.01)},
}
PROCESSES = 6
# The 97.5% point of Student's distribution for the mean of that many.
STUDENT_T = 2.571


@dataclass
class Slowdown:
    step_s: float
    share: float
    margin: float  # half of the 95% interval

    @property
    def added_s(self) -> float:
        return self.share * self.step_s

    def __str__(self) -> str:
        return f"{self.share:+8.2%} ±{self.margin:.2%}  {self.added_s * 1e6:+9.1f} us"


def run_process(watcher: str, device: str, options: argparse.Namespace) -> dict[str, list[list[float]]]:
    is_watched = watcher in ("stallwatch", "its hooks alone")
    with tempfile.TemporaryDirectory() as folder:
        runs = Path(folder, "runs")
        command, variables = command_and_variables(
            "paired_blocks.py", options.build, runs if is_watched else None, device == "gpu", options.real_gpu
        )
        variables.update(steady_malloc(device == "gpu"))
        if watcher == "TraceML":
            command[-2:-1] = ["traceml", "run"]
        seconds = {name: workload.seconds * options.length for name, workload in WORKLOADS[device].items()}
        plan = {"watcher": watcher, "workloads": seconds}
        variables.update(BENCHMARK_PLAN=json.dumps(plan), BENCHMARK_BARE_OFFSETS=options.bare_offsets.name)
        done = subprocess.run(
            command, cwd=folder, env={**os.environ, **variables}, capture_output=True, text=True, timeout=PATIENCE_S
        )
        if done.returncode != 0:
            sys.exit(f"{watcher} failed:\n{done.stdout}{done.stderr}")
        result = json.loads(Path(folder, "result.json").read_text())
        if is_watched:
            check_switch(options.build, runs, result["watched_steps"])
    pairs: dict[str, list[list[float]]] = result["pairs"]
    return pairs


def check_switch(build: Path, runs: Path, watched_steps: int) -> None:
    """A switch that did nothing would show no cost, so the trace must hold just the steps that were to be watched."""
    report = json.loads(subprocess.check_output([build / "stallwatch", "report", "--json", runs]))
    seen = report["ranks"][0]["steps"]
    if seen != watched_steps:
        sys.exit(f"The switch does not work: stallwatch saw {seen} steps, and was on for {watched_steps}.")


def summarise(processes: list[list[list[float]]]) -> Slowdown:
    # No block is left out, since a slow one may be the watcher's doing.
    shares = [sum(on for _, on in pairs) / sum(off for off, _ in pairs) - 1 for pairs in processes]
    margin = STUDENT_T * statistics.stdev(shares) / PROCESSES**0.5
    step_s = statistics.median(off for pairs in processes for off, _ in pairs)
    return Slowdown(step_s, statistics.mean(shares), margin)


def compare(device: str, options: argparse.Namespace) -> list[str]:
    """Prints a table for each workload, and returns the aims that were missed."""
    # The watchers take turns, so that a noisy minute does not fall on one alone.
    results = [(watcher, run_process(watcher, device, options)) for watcher in PROCESSES * options.watchers]
    missed = []
    for workload, aims in WORKLOADS[device].items():
        slowdowns = {
            watcher: summarise([pairs[workload] for each, pairs in results if each == watcher])
            for watcher in options.watchers
        }
        print(f"{workload}, {slowdowns[options.watchers[0]].step_s * 1e6:,.0f} us a step")
        for watcher, slowdown in slowdowns.items():
            print(f"  {watcher:16}{slowdown}", flush=True)
        if "stallwatch" in slowdowns and aims.is_missed_by(slowdowns["stallwatch"]):
            missed.append(workload)
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--device", choices=["cpu", "gpu"], nargs="+", default=["cpu", "gpu"])
    parser.add_argument("--watchers", choices=OWN_WATCHERS + PEERS, nargs="+", default=OWN_WATCHERS + PEERS)
    parser.add_argument("--length", type=float, default=1, help="multiplies the time that each workload runs")
    parser.add_argument("--real-gpu", action="store_true", help="use this machine's GPU in place of the stand-in")
    options = parser.parse_args()
    with tempfile.NamedTemporaryFile() as options.bare_offsets:
        subprocess.run([sys.executable, HERE / "hook_switch.py"], stdout=options.bare_offsets, check=True)
        missed = [name for device in options.device for name in compare(device, options)]
    if missed:
        print(f"stallwatch misses its aim for: {', '.join(missed)}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
