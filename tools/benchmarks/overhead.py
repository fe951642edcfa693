"""Measures what watching costs a training loop, beside other watchers. tools/benchmark runs it.

Each watcher has a process of its own, and they take turns at short blocks of steps, so that all meet the same
noise. Processes differ by their memory layout, so all are started anew several times, and a second bare one
shows what cannot be resolved.
"""

from __future__ import annotations

import argparse
import random
import re
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

from trainer import Trainer

WATCHERS = ["bare", "bare again", "stallwatch", "py-spy", "TraceML", "torch.profiler"]
# Steps for a block of about 50 ms, so that each has a sample or two in it.
CPU_WORKLOADS = {"tiny MLP": 200, "200 modules": 12, "small transformer": 4}
GPU_WORKLOADS = {"launch-bound": 6}


def time_blocks(options: argparse.Namespace, workloads: dict[str, int]) -> None:
    watchers = WATCHERS if options.peers else WATCHERS[:3]
    ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
    bare: dict[str, list[float]] = defaultdict(list)
    for _ in range(options.generations):
        trainers = {watcher: Trainer(watcher, options.build, on_gpu=workloads is GPU_WORKLOADS) for watcher in watchers}
        for workload, steps in workloads.items():
            rounds = [
                {watcher: trainers[watcher].run(workload, steps) for watcher in random.sample(watchers, len(watchers))}
                for _ in range(options.rounds + 2)
            ][2:]
            bare[workload] += [times["bare"] for times in rounds]
            for watcher in watchers[1:]:
                ratios[workload, watcher].append(statistics.median(times[watcher] / times["bare"] for times in rounds))
        for trainer in trainers.values():
            trainer.finish()
    for workload in workloads:
        step_us = statistics.median(bare[workload]) * 1e6
        print(f"{workload}, {step_us:,.0f} us a step")
        for watcher in watchers[1:]:
            added = sorted(ratio - 1 for ratio in ratios[workload, watcher])
            middle = statistics.median(added)
            spread = f"{added[0]:+.1%} to {added[-1]:+.1%}"
            print(f"  {watcher:15}{middle:+8.1%}{middle * step_us:+9.1f} us   (processes: {spread})", flush=True)


def count_instructions(watcher: str, build: Path) -> dict[str, float]:
    """Under Valgrind steps are fifty times slower, so what the shim does by the clock is overstated."""
    trainer = Trainer(watcher, build, ["valgrind", "--tool=callgrind", "--instr-atstart=no"])

    def control(option: str) -> None:
        subprocess.run(["callgrind_control", option, str(trainer.pid)], check=True, capture_output=True)

    for workload in CPU_WORKLOADS:
        trainer.run(workload, 10)
    control("--instr=on")
    counts = {}
    for part, (workload, steps) in enumerate(CPU_WORKLOADS.items(), 1):
        control("--zero")
        trainer.run(workload, steps)
        control("--dump")
        dump = Path(trainer.folder.name, f"callgrind.out.{trainer.pid}.{part}").read_text()
        counts[workload] = int(re.findall(r"^totals: (\d+)", dump, re.M)[0]) / steps
    control("--instr=off")
    trainer.finish()
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["cpu", "gpu", "instructions"])
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--generations", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    options = parser.parse_args()
    if "cpu" in options.parts:
        time_blocks(options, CPU_WORKLOADS)
    if "gpu" in options.parts:
        time_blocks(options, GPU_WORKLOADS)
    if "instructions" in options.parts:
        bare, watched = (count_instructions(watcher, options.build) for watcher in ("bare", "stallwatch"))
        for workload, count in bare.items():
            added = watched[workload] - count
            print(f"{workload}: {count:,.0f} instructions a step; stallwatch adds {added:,.0f}, {added / count:.2%}")


if __name__ == "__main__":
    main()
