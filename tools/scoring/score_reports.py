"""Scores public reports of slow training, as rebuilt in `reports/`, where `python NAME.py fixed` runs one's fix.

The first finding must be at a line that is marked as the culprit, or match the script's `NAMED_BY` in its message or
help. A promised gain is held to that of the advised fix, which is the reporter's unless it is a number of workers.
"""

from __future__ import annotations

import re
import statistics
from pathlib import Path

from watching import GAIN_TOLERANCE, JobFailed, Report, Watcher, describe, scripts_in

CULPRIT = "# This is the culprit."
SCRIPTS = scripts_in("reports")
NAMES = list(SCRIPTS)


def is_right(script: Path, report: Report) -> bool:
    if report.all_clear or not report.findings:
        return False
    source, first = script.read_text(), report.findings[0]
    culprits = [number for number, line in enumerate(source.splitlines(), 1) if line.endswith(CULPRIT)]
    causes = re.findall(r'^NAMED_BY = "(.*)"$', source, re.MULTILINE)
    named = any(re.search(cause, f"{first['message']} {first.get('help')}") for cause in causes)
    return named or report.points_at(script, culprits)


def run(watcher: Watcher, script: Path, *arguments: str) -> tuple[Report, float]:
    """Returns the report, and the seconds that a step took by the script's own clock."""
    with watcher.folder("-".join([script.stem, *arguments])) as folder:
        return watcher.watch(folder, script, *arguments), float((folder / "step_s").read_text())


def judge(watcher: Watcher, name: str, runs: int) -> tuple[int, int, bool | None, str]:
    """Counts the right first findings and the quiet fixes, says whether a promised gain was kept, and describes all."""
    script, rights, quiets, promises, gains = SCRIPTS[name], 0, 0, [], []
    for _ in range(runs):
        try:
            (slow, slow_s), (fixed, fixed_s) = run(watcher, script), run(watcher, script, "fixed")
            if workers := slow.advised_workers():
                _, fixed_s = run(watcher, script, *workers)
        except JobFailed as failure:
            return 0, 0, None, f"FAILED {failure}"
        rights += is_right(script, slow)
        quiets += not fixed.warnings
        gains.append(slow_s / fixed_s)
        promises += [first["speedup"] for first in slow.findings[:1] if first.get("speedup")]
    gained, promised = statistics.median(gains), statistics.median(promises) if promises else None
    kept = abs(promised / gained - 1) <= GAIN_TOLERANCE if promised else None
    outcome = "right" if rights == runs else "CLEAR" if slow.all_clear else "MISSED"
    gain = f"promised {f'{promised:.2f}x' if promised else 'nothing'}, gained {gained:.2f}x"
    after = ", ".join(describe(warning) for warning in fixed.warnings) or "quiet"
    return rights, quiets, kept, f"{outcome:6} {name:18} {slow.first()}; {gain}; fixed: {after}"


def score(watcher: Watcher, names: list[str], runs: int) -> bool:
    rights = quiets = 0
    gains_kept = []
    for right, quiet, kept, line in watcher.map(lambda name: judge(watcher, name, runs), names):
        rights += right
        quiets += quiet
        if kept is not None:
            gains_kept.append(kept)
        print(line, flush=True)
    print(f"{rights} of {len(names) * runs} runs of public reports had the right first finding")
    print(f"{quiets} of {len(names) * runs} runs of their fixes had no warning")
    print(f"{sum(gains_kept)} of {len(gains_kept)} promised gains were within {GAIN_TOLERANCE:.0%}")
    return rights == quiets == len(names) * runs and all(gains_kept)
