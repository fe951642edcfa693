"""Runs a job bare or watched, within what is left of gpu-check's time.

Some jobs hang a kernel on purpose, and any may hang by mistake. Each therefore runs in a session of its own, which is
killed as a whole at the deadline. Its script, output, trace and raw records are kept in a numbered folder, from
which `tools/record --adopt` makes a replay scenario.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PACKAGE_PARENT = Path(__file__).resolve().parents[1]
MAX_JOB_S = 90


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


@dataclass
class Result:
    status: int
    errors: str
    values: dict[str, Any]
    report: dict[str, Any]

    @property
    def rank(self) -> dict[str, Any]:
        require(bool(self.report.get("ranks")), "the report has no rank")
        rank: dict[str, Any] = self.report["ranks"][0]
        return rank

    def top_finding(self, expected: str) -> str:
        """Requires the first finding to have the id `expected`, and returns that finding as JSON."""
        found = [finding["id"] for finding in self.report.get("findings", [])]
        require(found[:1] == [expected], f"the findings are {found}, where {expected} should come first")
        return json.dumps(self.report["findings"][0])


class Runner:
    def __init__(self, bundle: Path, python: str, out: Path, seconds: float) -> None:
        self.bundle, self.python, self.out = bundle, python, out
        self.deadline = time.monotonic() + seconds
        self.numbers = itertools.count(1)
        # A read-only PyTorch without bytecode would be compiled anew by every job, for longer than the job trains.
        self.bytecode = tempfile.TemporaryDirectory(prefix="gpu-check-bytecode-")

    def execute(
        self, name: str, command: list[str], variables: dict[str, str], until: str = "", script: str = ""
    ) -> tuple[int, Path]:
        """Ends the command once `until` is on its stderr. Returns its status, and the folder in which it ran.

        `script` is written there first, as train.py.
        """
        if time.monotonic() > self.deadline:
            raise Failed("not run, because the time is up")
        folder = self.out / f"{next(self.numbers):02}-{name}"
        folder.mkdir(parents=True)
        if script:
            (folder / "train.py").write_text(script)
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("STALLWATCH_")}
        environment = {**inherited, "LD_PRELOAD": "", "STALLWATCH_DIR": str(folder), **variables}
        environment.update(STALLWATCH_RAW_DIR=str(folder), PYTHONDONTWRITEBYTECODE="")
        environment.setdefault("PYTHONPYCACHEPREFIX", self.bytecode.name)
        limit = min(self.deadline, time.monotonic() + MAX_JOB_S)
        with open(folder / "stdout", "wb") as output, open(folder / "stderr", "wb") as errors:
            job = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=output, stderr=errors, start_new_session=True
            )
        try:
            while job.poll() is None and not (until and until.encode() in (folder / "stderr").read_bytes()):
                require(time.monotonic() < limit, f"{name} did not end in time; see {folder}")
                time.sleep(0.05)
        finally:
            # A job's own children may outlive it. Its collector has a session of its own.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
        try:
            return job.wait(timeout=10), folder
        except subprocess.TimeoutExpired:
            raise Failed(f"{name} cannot be ended: the driver holds it") from None

    def run(
        self,
        call: str,
        gpu: str | None,
        status: int | None = 0,
        until: str = "",
        variables: dict[str, str] | None = None,
    ) -> Result:
        """Runs a job such as `healthy.graph()`. `gpu` is STALLWATCH_GPU, or None for a bare run.

        A `status` of None accepts any.
        """
        module, function = re.split(r"[.(]", call)[:2]
        settings = {**(variables or {}), "PYTHONPATH": str(PACKAGE_PARENT)}
        if gpu is not None:
            settings.update(LD_PRELOAD=str(self.bundle / "libstallwatch.so"), STALLWATCH_GPU=gpu)
        script = (
            f'"""A job of gpu-check, with STALLWATCH_GPU={gpu}."""\n\nfrom gpu_check.jobs import {module}\n\n'
            f'SETUP = {{"adopted": True}}\n\n{call}\n'
        )
        ended, folder = self.execute(f"{function}-{gpu or 'bare'}", [self.python, "train.py"], settings, until, script)
        # These are what a recording must not keep of this machine.
        places = {str(folder): "/job", str(PACKAGE_PARENT): "/gpu-check", str(self.bundle): "/bundle"}
        places.update({str(Path(self.python).parents[1]): "/venv", str(Path.home()): "/home"})
        (folder / "machine.json").write_text(json.dumps({"host": socket.gethostname(), "places": places}))
        require(status in (None, ended), f"{function} exited with {ended}; see {folder}")
        lines = (folder / "stdout").read_text(errors="replace").splitlines()
        values = {key: value for line in lines if line.startswith("{") for key, value in json.loads(line).items()}
        report = {}
        if gpu is not None:
            if until:
                time.sleep(1)  # the collector outlives a killed job by a moment
            done = subprocess.run([self.bundle / "stallwatch", "report", "--json", folder], capture_output=True)
            require(done.stdout.startswith(b"{"), f"there is no report for {folder}: {done.stderr.decode().strip()}")
            (folder / "report.json").write_bytes(done.stdout)
            report = json.loads(done.stdout)
        return Result(ended, (folder / "stderr").read_text(errors="replace"), values, report)
