"""Times the steps of a rebuilt report, so that the gain of its fix does not rest on stallwatch's own figures."""

from __future__ import annotations

import itertools
import sys
import time
from pathlib import Path
from typing import Iterator

FIXED = "fixed" in sys.argv
WORKERS = next((int(each.split("=")[1]) for each in sys.argv if each.startswith("num_workers=")), 0)
SECONDS = 6
MIN_STEPS = 12


class Pace:
    """Writes the seconds that a step took to `step_s`. The first step, which starts everything up, does not count."""

    def __init__(self) -> None:
        self.steps = -1
        self.started = 0.0

    def done(self) -> bool:
        self.steps += 1
        if self.steps == 0:
            self.started = time.monotonic()
        elapsed = time.monotonic() - self.started
        if self.steps < MIN_STEPS or elapsed < SECONDS:
            return False
        Path("step_s").write_text(f"{elapsed / self.steps}\n")
        return True


def steps() -> Iterator[int]:
    pace = Pace()
    for step in itertools.count():
        yield step
        if pace.done():
            return
