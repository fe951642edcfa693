"""The job whose speed is compared between processes, bare and watched.

A host's speed drifts within seconds by more than watching costs. The processes therefore run side by side and take
turns, so that a slow moment falls on all alike. Each waits for a byte on a named pipe of its own, and passes it on.
"""

from __future__ import annotations

import os
import statistics
import time
from pathlib import Path

from gpu_check.jobs.common import Trainer, gpu_bound, launch_bound, print_values, running

SHORT_TURNS = 20
SHORT_TURN_S = 0.07
# `auto` must have time to open a window, close it, and judge the steps after it.
LONG_TURN_S = 2.5


class Turns:
    def __init__(self, place: int, places: int) -> None:
        folder = Path(os.environ["GPU_CHECK_PIPES"])
        self.is_first = place == 0
        ends = [(place, os.O_RDONLY), ((place + 1) % places, os.O_WRONLY)]
        # Opening a pipe waits for its other end, so one process of the ring has to go the other way round.
        opened = {flags: os.open(folder / str(name), flags) for name, flags in ends[:: -1 if self.is_first else 1]}
        self.own, self.next = opened[os.O_RDONLY], opened[os.O_WRONLY]
        if place == places - 1:
            self.pass_on()

    def wait(self) -> None:
        if not os.read(self.own, 1):
            raise SystemExit("the process whose turn it was has ended")

    def pass_on(self) -> None:
        os.write(self.next, b".")

    def median_step_s(self, trainer: Trainer, seconds: float) -> float:
        self.wait()
        times = []
        for _ in running(seconds, steps=4):
            begin = time.perf_counter()
            trainer.train(1)
            times.append(time.perf_counter() - begin)
        self.pass_on()
        return statistics.median(times[1:])

    def finish(self) -> None:
        """Waits until all have had their last turn, since a process that exits keeps a core busy."""
        self.wait()
        self.pass_on()
        if self.is_first:
            self.wait()


def both_kinds(place: int, places: int) -> None:
    """Times a launch-bound loop, then a GPU-bound one in which `auto` takes a window, and then the first again."""
    small, large = launch_bound(), gpu_bound()
    small.train(2)
    turns = Turns(place, places)
    before = [turns.median_step_s(small, SHORT_TURN_S) for _ in range(SHORT_TURNS)]
    during = [turns.median_step_s(large, LONG_TURN_S)]
    after = [turns.median_step_s(small, SHORT_TURN_S) for _ in range(SHORT_TURNS)]
    turns.finish()
    print_values(launch_bound=before, gpu_bound=during, afterwards=after)
