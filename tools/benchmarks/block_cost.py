"""Measures what the shim adds to one block of PyTorch's memory, for its allocation and its free together.

The same process calls the shim's wrappers and PyTorch's own functions in turn. It needs no GPU.
"""

from __future__ import annotations

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Callable

BUDGET_NS = 50
TRIALS = 200
DEPTH = 50
OF_GPU = ["_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"]
OF_HOST = ["_ZN3c1025ProfiledCPUMemoryReporter3NewEPvm", "_ZN3c1025ProfiledCPUMemoryReporter6DeleteEPv"]
# Each has a block's size, and whether the block has a stack.
BLOCKS = {"small": (512, False), "listed, no stack": (1 << 20, False), f"listed, {DEPTH} frames": (1 << 20, True)}


def at_depth(depth: int, call: Callable[[], float]) -> float:
    return at_depth(depth - 1, call) if depth > 0 else call()


def added_ns(build: Path, on_gpu: bool, size: int, has_stack: bool) -> float:
    loop = ctypes.CDLL(str(build / "tools/benchmarks/libblock_loop.so"))[
        "TimeGpuBlocks" if on_gpu else "TimeHostBlocks"
    ]
    loop.restype = ctypes.c_double
    # A search from a library's own handle leaves out what is preloaded.
    wrapped, bare = ctypes.CDLL(None), ctypes.CDLL("libc10.so")
    find_reporter = bare["_ZN3c1025profiledCPUMemoryReporterEv"]
    find_reporter.restype = ctypes.c_void_p

    def trial(library: ctypes.CDLL) -> float:
        functions = [library[name] for name in (OF_GPU if on_gpu else OF_HOST)]
        arguments = [ctypes.c_int64(size), not has_stack, *functions, ctypes.c_void_p(find_reporter())]
        return at_depth(DEPTH, lambda: loop(*arguments))

    return statistics.median(trial(wrapped) - trial(bare) for _ in range(TRIALS))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    build = parser.parse_args().build.resolve()
    shim = str(build / "libstallwatch.so")
    if os.environ.get("LD_PRELOAD") != shim:
        with tempfile.TemporaryDirectory() as runs:
            watched = {**os.environ, "LD_PRELOAD": shim, "STALLWATCH_DIR": runs}
            return subprocess.run([sys.executable, *sys.argv], env=watched).returncode
    import torch

    # A job's first steps cost more, since the shim follows them for the page's chart.
    model = torch.nn.Linear(256, 256)
    for _ in range(6):
        model(torch.ones(256, 256)).sum().backward()
    budgeted = []
    for on_gpu in (True, False):
        for name, (size, has_stack) in BLOCKS.items():
            cost = added_ns(build, on_gpu, size, has_stack)
            budgeted += [] if has_stack else [cost]
            print(f"{'GPU' if on_gpu else 'host':5} {name:20} {cost:6.1f} ns")
    print(f"a block with no stack costs up to {max(budgeted):.1f} ns, of a budget of {BUDGET_NS} ns")
    return 0 if max(budgeted) <= BUDGET_NS else 1


if __name__ == "__main__":
    sys.exit(main())
