"""Scores the ways to run out of memory: each must get its fix as help, and must fit once it follows that help."""

from __future__ import annotations

from dataclasses import replace

from exhausting import WAYS
from watching import HERE, JobFailed, Watcher

SCRIPT = HERE / "exhausting.py"
HELPS = {way.__name__: words for way, words in WAYS.items()}
NAMES = list(HELPS)
GPUS = {"FAKE_GPU_MEMORY_MIB": "2048"}
# The tenant is on the first of the two GPUs.
TENANTS = {"shared_gpu": {"FAKE_GPU_TENANT_MIB": "1500,0"}}


def judge(watcher: Watcher, name: str) -> tuple[bool, str]:
    watcher = replace(watcher, variables={**watcher.variables, **GPUS, **TENANTS.get(name, {})})
    try:
        report = replace(watcher, status=1).run(SCRIPT, name)
        advice = report.findings[0]["help"] if report.findings else ""
        if HELPS[name] not in advice:
            return False, f"MISSED {name:24} {report.first()}: {advice}"
        with watcher.folder(f"{name}-fixed") as folder:
            watcher.watch(folder, SCRIPT, name, advice)
    except JobFailed as failure:
        return False, f"FAILED {failure}"
    return True, f"fits   {name:24} {report.first()}: {advice}"


def score(watcher: Watcher, names: list[str]) -> bool:
    fitted = 0
    for fits, line in watcher.map(lambda name: judge(watcher.on_stand_in(), name), names):
        fitted += fits
        print(line, flush=True)
    print(f"{fitted} of {len(names)} jobs that ran out of memory fit after the advised fix")
    return fitted == len(names)
