"""Starts the benchmarks' training processes."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Sequence

HERE = Path(__file__).resolve().parent
PATIENCE_S = 900


def steady_malloc(on_gpu: bool = False) -> dict[str, str]:
    """Returns settings that keep malloc from hiding a small cost in a training step.

    A job passes them on to its collector, so a benchmark of the collector's own memory or CPU time must not use them.
    """
    # Otherwise malloc hands large tensors back to the kernel, and the page faults that follow vary from step to step.
    variables = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
    if not on_gpu:
        # With malloc's caches of small blocks on, the transformer can run 2% faster when watched. The likely reason is
        # that a watcher's small allocations change where the large tensors lie.
        variables["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
    return variables


def command_and_variables(
    script: str, build: Path, runs: Path | None, on_gpu: bool = False, real_gpu: bool = False
) -> tuple[list[str], dict[str, str]]:
    """With a folder for `runs`, the script is watched by stallwatch. Its GPU is the stand-in, unless `real_gpu`."""
    command = [sys.executable, str(HERE / script)]
    variables = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"}
    if runs is not None:
        variables.update(LD_PRELOAD=str(build / "libstallwatch.so"), STALLWATCH_DIR=str(runs))
    if not on_gpu:
        variables["CUDA_VISIBLE_DEVICES"] = ""
    elif not real_gpu:
        variables["FAKE_GPU_BUILD"] = str(build / "tests/fake_gpu")
        command.insert(0, str(HERE.parents[1] / "tests/fake_gpu/run"))
    return command, variables


class Trainer:
    """A process of workloads.py, which runs steps when it is asked to."""

    def __init__(
        self, build: Path, watched: bool = True, prefix: Sequence[str] = (), env: dict[str, str] | None = None
    ) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.runs = Path(self.folder.name, "runs")
        self.log = Path(self.folder.name, "log")
        command, variables = command_and_variables("workloads.py", build, self.runs if watched else None)
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, *command],
                cwd=self.folder.name,
                env={**os.environ, **variables, **(env or {})},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.pid = self.process.pid

    def ask(self, request: dict[str, object]) -> None:
        assert self.process.stdin is not None and self.process.stdout is not None
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not self.process.stdout.readline():
            sys.exit(f"workloads.py failed:\n{self.log.read_text()}")

    def run(self, workload: str, steps: int) -> None:
        self.ask({"workload": workload, "steps": steps})

    def finish(self) -> None:
        self.process.communicate(timeout=PATIENCE_S)
