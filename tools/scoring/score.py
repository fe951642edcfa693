"""Scores the detectors: false warnings on healthy training, first findings on faulty, and promised gains."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from faulty import FAULTS, has_fix
from healthy import WORKLOADS

HERE = Path(__file__).resolve().parent
MIN_RIGHT_SHARE = 0.95
GAIN_TOLERANCE = 0.25


def watch(build: Path, script: str, *arguments: str) -> tuple[list[dict[str, Any]], float]:
    """Runs a workload under stallwatch, and returns its warnings and errors, and the seconds that a step took."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        command = [str(build / "stallwatch"), "run", "--", sys.executable, str(HERE / script), *arguments]
        variables = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "STALLWATCH_DIR": folder, "HF_HUB_OFFLINE": "1"}
        variables.setdefault("OMP_NUM_THREADS", "1")
        job = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log, start_new_session=True)
        job.wait()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)  # ends any worker that the job has left hanging
        if job.returncode > 0:
            log.seek(0)
            sys.exit(f"{script} {arguments[0]} failed:\n{log.read()}")
        if job.returncode < 0:
            time.sleep(2)  # a death is reported after the fact
        report = json.loads(subprocess.check_output([build / "stallwatch", "report", "--json", folder]))
    return [each for each in report["findings"] if each["severity"] != "note"], report["ranks"][0]["step_s"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of workloads (default: all)")
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    quiet: list[bool] = []
    right: list[bool] = []
    gains_kept: list[bool] = []
    for name in (each.__name__ for each in WORKLOADS if not options.names or each.__name__ in options.names):
        runs = [watch(options.build, "healthy.py", name)[0] for _ in range(options.runs)]
        quiet += [not warnings for warnings in runs]
        print(f"{name:40}", [f"{each['id']}: {each['message']}" for run in runs for each in run] or "quiet", flush=True)
    for fault, expected in FAULTS.items():
        name = fault.__name__
        if options.names and name not in options.names:
            continue
        results = [watch(options.build, "faulty.py", name) for _ in range(options.runs)]
        firsts = [warnings[0]["id"] if warnings else "nothing" for warnings, _ in results]
        right += [first == expected for first in firsts]
        line = f"{name:40} {', '.join(firsts)}"
        if has_fix(fault) and set(firsts) == {expected}:
            promised = statistics.median(warnings[0]["speedup"] for warnings, _ in results)
            fixed_s = statistics.median(watch(options.build, "faulty.py", name, "fixed")[1] for _ in results)
            gained = statistics.median(step_s for _, step_s in results) / fixed_s
            gains_kept.append(abs(promised / gained - 1) <= GAIN_TOLERANCE)
            line += f"; promised {promised:.2f}x, gained {gained:.2f}x"
        print(line, flush=True)
    print(f"{quiet.count(False)} of {len(quiet)} healthy runs had a false warning")
    print(f"{sum(right)} of {len(right)} faulty runs had the right first finding")
    print(f"{sum(gains_kept)} of {len(gains_kept)} promised gains were within {GAIN_TOLERANCE:.0%}")
    return 0 if all(quiet) and all(gains_kept) and sum(right) >= MIN_RIGHT_SHARE * len(right) else 1


if __name__ == "__main__":
    sys.exit(main())
