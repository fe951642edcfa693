"""Scores the faults that have a rule: the first finding, and the gain that it promises."""

from __future__ import annotations

import statistics

from faulty import FAULTS, has_fix
from watching import GAIN_TOLERANCE, HERE, JobFailed, Report, Watcher

MIN_RIGHT_SHARE = 0.95
ALWAYS_NOTES = {"missed-speedup"}
SCRIPT = HERE / "faulty.py"
BY_NAME = {fault.__name__: fault for fault in FAULTS}
NAMES = list(BY_NAME)


def gain_of_fix(watcher: Watcher, name: str, report: Report) -> float:
    """Runs the fixed workload with the number of workers that the finding advises first, if it advises any."""
    fixed = watcher.run(SCRIPT, name, "fixed", *report.advised_workers())
    if not report.step_s or not fixed.step_s:
        raise JobFailed(f"{name} has no step time")
    return report.step_s / fixed.step_s


def judge(watcher: Watcher, name: str, runs: int) -> tuple[int, bool | None, str]:
    """Counts the runs with the right first finding, says whether a promised gain was kept, and describes both."""
    expected = FAULTS[BY_NAME[name]]
    if name.startswith("gpu_"):
        watcher = watcher.on_stand_in()
    try:
        reports = [watcher.run(SCRIPT, name) for _ in range(runs)]
        found = [report.findings if expected in ALWAYS_NOTES else report.warnings for report in reports]
        firsts = [findings[0]["id"] if findings else "nothing" for findings in found]
        right = firsts.count(expected)
        line = f"{'right' if right == runs else 'MISSED':6} {name:36} {', '.join(firsts)}"
        if right < runs or not has_fix(BY_NAME[name]):
            return right, None, line
        gained = statistics.median(gain_of_fix(watcher, name, report) for report in reports)
    except JobFailed as failure:
        return 0, None, f"FAILED {failure}"
    promised = statistics.median(findings[0].get("speedup") or 1 for findings in found)
    kept = abs(promised / gained - 1) <= GAIN_TOLERANCE
    return right, kept, f"{line}; promised {promised:.2f}x, gained {gained:.2f}x"


def score(watcher: Watcher, names: list[str], runs: int) -> bool:
    rights = 0
    gains_kept = []
    for right, kept, line in watcher.map(lambda name: judge(watcher, name, runs), names):
        rights += right
        if kept is not None:
            gains_kept.append(kept)
        print(line, flush=True)
    print(f"{rights} of {len(names) * runs} faulty runs had the right first finding")
    print(f"{sum(gains_kept)} of {len(gains_kept)} promised gains were within {GAIN_TOLERANCE:.0%}")
    return all(gains_kept) and rights >= MIN_RIGHT_SHARE * len(names) * runs
