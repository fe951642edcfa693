"""Measures the rest of what watching costs: a wrapped wait, start-up, memory, the collector and the trace."""

from __future__ import annotations

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from trainer import Trainer

TIME_WAITS = """
import ctypes, sys, torch
loop = ctypes.CDLL(sys.argv[1]).TimeWaits
loop.restype = ctypes.c_double
print(sorted(loop(100) for _ in range(1000))[500])
"""
ONE_STEP = "import torch; torch.nn.Linear(1, 1)(torch.ones(1)).backward()"
STEPS_A_SECOND = 10
# The collector samples faster in a run's first 20 s.
SETTLING_S = 25


def run(command: list[str], variables: dict[str, str]) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, done.stdout


def print_start_up(name: str, command: list[str], pairs: int, watched: dict[str, str]) -> None:
    times = [(run(command, {})[0], run(command, watched)[0]) for _ in range(pairs)]
    bare, with_shim = map(min, zip(*times))
    median = statistics.median(second - first for first, second in times)
    print(f"{name}: {bare * 1e3:.1f} ms; adds {(with_shim - bare) * 1e3:.2f} ms at best, median {median * 1e3:.2f} ms")


def resident_mib(pid: int) -> float:
    """Counts the library, the unnamed mapping that follows it with its zeroed data, and the shared memory."""
    total_kib, follows = 0, False
    for mapping in re.split(r"\n(?=[0-9a-f]+-[0-9a-f]+ )", Path(f"/proc/{pid}/smaps").read_text()):
        path = mapping.split("\n")[0].split(maxsplit=5)[5:]
        is_library = bool(path) and path[0].endswith("/libstallwatch.so")
        if is_library or (path[0].startswith("/memfd:stallwatch") if path else follows):
            total_kib += int(re.findall(r"^Rss: +(\d+)", mapping, re.M)[0])
        follows = is_library
    return total_kib / 1024


def cpu_seconds(pid: int) -> float:
    return sum(int(stat.read_text().split()[0]) for stat in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def print_steady_cost(build: Path, seconds: int) -> None:
    trainer = Trainer(build)

    def train_for(duration_s: int) -> float:
        start = time.monotonic()
        for step in range(1, duration_s * STEPS_A_SECOND + 1):
            trainer.run("small transformer", 1)
            time.sleep(max(0.0, start + step / STEPS_A_SECOND - time.monotonic()))
        return time.monotonic() - start

    train_for(SETTLING_S)
    (trace,) = trainer.runs.glob("*/trace.swt")
    collector = int(trace.parent.name.rsplit("-", 1)[1])
    cpu_before, size_before = cpu_seconds(collector), trace.stat().st_size
    elapsed = train_for(seconds)
    peak_kib = int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{collector}/status").read_text())[0])
    print(f"collector: {(cpu_seconds(collector) - cpu_before) / elapsed:.2%} of a core, {peak_kib / 1024:.0f} MiB")
    print(f"trace: {(trace.stat().st_size - size_before) / elapsed:,.0f} bytes a second")
    trainer.run("tiny MLP", 10_000)  # fills the ring
    print(f"shim: {resident_mib(trainer.pid):.1f} MiB")
    trainer.finish()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--seconds", type=int, default=30, help="of steady training")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as runs:
        watched = {"LD_PRELOAD": str(options.build / "libstallwatch.so"), "STALLWATCH_DIR": runs}
        waits = [sys.executable, "-c", TIME_WAITS, str(options.build / "tools/benchmarks/libwait_loop.so")]
        bare, wrapped = (float(run(waits, variables)[1]) for variables in ({}, watched))
        print(f"a wait that does not block: {bare:.1f} ns; adds {wrapped - bare:.1f} ns")
        print_start_up("/bin/true", ["/bin/true"], 300, watched)
        print_start_up("Python", [sys.executable, "-c", "pass"], 100, watched)
        print_start_up("import torch, one step and exit", [sys.executable, "-c", ONE_STEP], 8, watched)
    print_steady_cost(options.build, options.seconds)


if __name__ == "__main__":
    main()
