"""Runs a script under stallwatch in a folder of its own, and reads the report."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, TypeVar

HERE = Path(__file__).resolve().parent
GAIN_TOLERANCE = 0.25
LIMIT_S = 300

Task = TypeVar("Task")
Result = TypeVar("Result")


class JobFailed(Exception):
    pass


def scripts_in(folder: str) -> dict[str, Path]:
    """Returns the programs in a folder by name, without the modules that they share."""
    return {path.stem: path for path in sorted((HERE / folder).glob("*.py")) if "def main(" in path.read_text()}


def describe(finding: dict[str, Any]) -> str:
    location = finding.get("location")
    where = f"{Path(location['file']).name}:{location['line']}" if location else "no line"
    return f"{finding['severity']}[{finding['id']}] at {where}"


@dataclass
class Report:
    verdict: str
    findings: list[dict[str, Any]]
    step_s: float | None

    @property
    def warnings(self) -> list[dict[str, Any]]:
        """The findings that are not notes, errors among them."""
        return [finding for finding in self.findings if finding["severity"] != "note"]

    @property
    def all_clear(self) -> bool:
        return self.verdict.startswith("nothing is wrong")

    def points_at(self, script: Path, lines: Iterable[int]) -> bool:
        """Says whether the first finding is at one of those lines."""
        location = self.findings[0].get("location") if self.findings else None
        return bool(location and Path(location["file"]).name == script.name and location["line"] in lines)

    def advised_workers(self) -> list[str]:
        """Returns `num_workers=N` as an argument for a script, if the first finding advises that."""
        return re.findall(r"num_workers=\d+", self.findings[0].get("help") or "")[:1] if self.findings else []

    def first(self) -> str:
        return describe(self.findings[0]) if self.findings else "no finding"


@dataclass
class Watcher:
    build: Path
    jobs: int
    keep: Path | None
    variables: dict[str, str] = field(default_factory=dict)
    prefix: tuple[str, ...] = ()
    status: int = 0  # A job must end with this, or by a signal.

    def on_stand_in(self) -> Watcher:
        """Returns a watcher whose jobs have the GPU stand-in, so that a score is the same on any machine."""
        variables = {"CUDA_VISIBLE_DEVICES": "0", "FAKE_GPU_BUILD": str(self.build / "tests/fake_gpu")}
        return replace(self, variables=variables, prefix=(str(HERE.parents[1] / "tests/fake_gpu/run"),))

    def for_gains(self) -> Watcher:
        """Returns a watcher whose jobs keep the memory that they free.

        By the chance of its heap's layout, one process hands that memory back to the kernel in every step and another
        does not. The same small model then takes 5 ms in one run and 8 ms in the next, which hides any gain.
        """
        limits = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
        return replace(self, variables=limits)

    def map(self, work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        with ThreadPoolExecutor(self.jobs) as pool:
            yield from pool.map(work, tasks)

    @contextlib.contextmanager
    def folder(self, name: str) -> Iterator[Path]:
        if self.keep:
            self.keep.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.keep))
        try:
            yield folder
        finally:
            if not self.keep:
                shutil.rmtree(folder, ignore_errors=True)

    def watch(self, folder: Path, script: Path, *arguments: str) -> Report:
        """Leaves the job's output in `log`, its trace in `runs` and the report in `report.json`."""
        runs, log = folder / "runs", folder / "log"
        variables = {"OMP_NUM_THREADS": "1", **os.environ, "CUDA_VISIBLE_DEVICES": "", "STALLWATCH_DIR": str(runs)}
        variables.update(HF_HUB_OFFLINE="1", HF_HOME=str(folder / "hub"), TOKENIZERS_PARALLELISM="false")
        variables.update(self.variables)
        command = [str(self.build / "stallwatch"), "run", "--", *self.prefix, sys.executable, str(script), *arguments]
        with log.open("w") as out:
            job = subprocess.Popen(command, cwd=folder, env=variables, stdout=out, stderr=out, start_new_session=True)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(LIMIT_S)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)  # This also ends any worker that the job has left hanging.
        if job.returncode is None or 0 <= job.returncode != self.status:
            ending = f"hung, or did not end with status {self.status}"
            raise JobFailed(f"{' '.join([script.name, *arguments])} {ending}:\n{log.read_text()}")
        if job.returncode < 0:
            time.sleep(2)  # A death is reported after the fact.
        read = subprocess.run([self.build / "stallwatch", "report", "--json", runs], capture_output=True, text=True)
        if not read.stdout:
            raise JobFailed(f"{script.name} has no report: {read.stderr}")
        (folder / "report.json").write_text(read.stdout)
        report = json.loads(read.stdout)
        return Report(report["verdict"], report["findings"], report["ranks"][0]["step_s"] if report["ranks"] else None)

    def run(self, script: Path, *arguments: str) -> Report:
        with self.folder("-".join([script.stem, *arguments])) as folder:
            return self.watch(folder, script, *arguments)
