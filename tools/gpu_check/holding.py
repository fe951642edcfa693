"""The checks of what stallwatch says of a GPU's memory, against PyTorch's own counters and snapshot."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from gpu_check.runner import Runner, require

HOLDER_TOLERANCE = 0.02
TOP_HOLDERS = 6


def compare_with_snapshot(memory: dict[str, Any], truth: dict[str, Any]) -> str:
    """Holds a rank's `memory` to what a job of jobs/held.py has printed, and returns the figures."""
    require(bool(memory and memory["failure"]), "the request that failed has no table")
    by_line: Counter[int] = Counter()
    for holder in memory["failure"]["holders"]:
        if holder["location"] and Path(holder["location"]["file"]).name == "held.py":
            by_line[holder["location"]["line"]] += holder["bytes"]
    errors = [by_line[line] / size - 1 for line, size in truth["by_line"][:TOP_HOLDERS]]
    live, peak = memory["failure"]["tensor_bytes"], memory["peak_bytes"]
    figures = (
        f"{live:,} bytes live of PyTorch's {truth['allocated']:,}, and {peak:,} at the peak of its {truth['peak']:,}; "
        f"the top {len(errors)} lines are within {max(map(abs, errors)):.2%} of its snapshot"
    )
    require((live, peak) == (truth["allocated"], truth["peak"]), figures)
    require(len(errors) == TOP_HOLDERS and max(map(abs, errors)) <= HOLDER_TOLERANCE, figures)
    return figures


def holders(runner: Runner, model: str) -> str:
    watched = runner.run(f"held.{model}()", gpu="auto")
    alerts = [finding["id"] for finding in watched.report["findings"] if finding["severity"] == "error"]
    require(not alerts, f"a request that the job caught has raised {alerts}")
    return compare_with_snapshot(watched.rank["memory"], watched.values)
