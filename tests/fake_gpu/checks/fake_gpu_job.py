"""Runs a script on the GPU stand-in, for the stand-in's own tests.

Scripts that need no PyTorch call the libraries through ctypes, which saves its import. Times in the log are
simulated, so a busy machine cannot change a duration.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[3]
RUN = REPOSITORY / "tests/fake_gpu/run"
BUILD = Path(os.environ.get("STALLWATCH_BUILD", REPOSITORY / "build"))
LIBRARIES = Path(os.environ.get("FAKE_GPU_BUILD", BUILD / "tests/fake_gpu")).resolve() / "lib"
MILLISECOND = 1_000_000
NOT_READY = 600


def _has_kernels_for_stand_in() -> bool:
    library = BUILD / "kernels/libtest_kernels.so"
    runtimes = [path.name.encode() for path in LIBRARIES.glob("libcudart.so.*")]
    return library.exists() and any(runtime in library.read_bytes() for runtime in runtimes)


needs_kernels = pytest.mark.skipif(
    not _has_kernels_for_stand_in(), reason="needs an nvcc of the stand-in's CUDA version"
)

BARE = """
import os, sys, time
from ctypes import *

cudart, driver, cupti, nvml = map(CDLL, ["libcudart.so", "libcuda.so.1", "libcupti.so", "libnvidia-ml.so.1"])

def made(function, *arguments, kind=c_void_p):
    result = kind()
    assert function(byref(result), *arguments) == 0
    return result

def launch(name, stream=None):
    kernel = made(driver.cuModuleGetFunction, None, name.encode())
    return driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, None, None)

def new_stream(blocking=False):
    return made(cudart.cudaStreamCreateWithFlags, 0 if blocking else 1)

def event_in(stream):
    event = made(cudart.cudaEventCreate)
    assert cudart.cudaEventRecord(event, stream) == 0
    return event

def malloc(size):
    return cudart.cudaMalloc(byref(c_void_p()), c_size_t(size))
"""

TORCH = """
import os, time, torch
from torch import distributed, nn

def error_of(action):
    try:
        action()
    except RuntimeError as error:
        return str(error)

def train(model, x, steps=3):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()
"""

REPORT = """
import json, os
def report(**values):
    os.write(1, (json.dumps(values) + "\\n").encode())
"""


class Job:
    """Runs a script on the stand-in, and keeps what it passed to `report` and what the log says."""

    def __init__(self, folder: Path, *parts: str, ranks: int = 0, env: dict | None = None, **settings):
        script, log = folder / "job.py", folder / "truth.jsonl"
        script.write_text("".join(map(textwrap.dedent, [REPORT, *parts])))
        log.write_text("")
        launcher = []
        if ranks:
            launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1"]
            launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("FAKE_GPU_", "CUDA_", "RANK"))
        }
        settings.update(build=LIBRARIES.parent, log=log, state=folder / "state")
        variables = {f"FAKE_GPU_{name.upper()}": str(value) for name, value in settings.items()}
        variables["PYTHONPATH"] = str(REPOSITORY / "tests/live/job_site")
        done = subprocess.run(
            [RUN, sys.executable, *launcher, script],
            env={**inherited, "OMP_NUM_THREADS": "1", **variables, **(env or {})},
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert done.returncode == 0, done.stderr
        assert "is not implemented" not in done.stderr
        self.reports = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        self.values = {name: value for report in self.reports for name, value in report.items()}
        self.log = [json.loads(line) for line in log.read_text().splitlines()]

    def __getitem__(self, name: str):
        return self.values[name]

    def entries(self, kind: str, name: str = "", **fields) -> list[dict]:
        return [
            entry
            for entry in self.log
            if entry["kind"] == kind and name in entry["name"] and fields.items() <= entry.items()
        ]

    def kernel(self, name: str) -> dict:
        (only,) = self.entries("kernel", name)
        return only


def duration(entry: dict) -> int:
    return entry["end"] - entry["start"]
