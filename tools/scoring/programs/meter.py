"""Sizes a planted fault against the program's own time, and measures the share that it really took."""

from __future__ import annotations

import atexit
import json
import time
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_post_hook

WARM_UP_UPDATES = 2
# A call may take this much more than its even part, so that the share catches up without making a slow step.
CATCH_UP = 1.3


class Meter:
    """Brackets the fault, which does `count` units of work. `unit_s` is a first guess at what one takes."""

    def __init__(self, share: float, unit_s: float) -> None:
        self.ratio, self.unit_s = share / (1 - share), unit_s
        self.count = self.calls = self.units = self.updates = 0
        self.started = self.entered = self.latest = self.fault_s = 0.0
        register_optimizer_step_post_hook(self.note_update)
        atexit.register(self.write)

    def note_update(self, *_: object) -> None:
        self.updates += 1
        self.latest = time.perf_counter()
        if self.updates == WARM_UP_UPDATES:
            self.started = self.latest

    def __enter__(self) -> None:
        self.entered = time.perf_counter()
        if self.started:
            self.calls += 1
            due_s = self.ratio * (self.entered - self.started - self.fault_s)
            # A fault that runs for each sample may be due less than one unit a call, and then does one now and then.
            most_s = max(CATCH_UP * due_s / self.calls, self.unit_s)
            self.count = max(0, round(min(due_s - self.fault_s, most_s) / self.unit_s))

    def __exit__(self, *_: object) -> None:
        if self.started:
            self.latest = time.perf_counter()
            self.fault_s += self.latest - self.entered
            self.units += self.count
            if self.units:
                self.unit_s = self.fault_s / self.units

    def write(self) -> None:
        seconds = self.latest - self.started
        measured = {"share": self.fault_s / seconds, "seconds": seconds, "updates": self.updates}
        Path("measured.json").write_text(json.dumps(measured))
