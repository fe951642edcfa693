"""Times pairs of short blocks of steps within one process: one with a watcher on, and one with it off.

overhead.py starts this, and describes what to do in the variable BENCHMARK_PLAN. The result goes to a file, since some
watchers write to stdout.
"""

from __future__ import annotations

import json
import os
import random
import time
from pathlib import Path

import torch
from watchers import Watcher, make_watcher
from workloads import Loop, prepare_torch

# The shim does some things only in a job's first steps, and a long job does not pay for those again.
WARM_UP_STEPS = 30
# On a GPU that includes marking at the full rate, for 3 s.
WARM_UP_ON_GPU_S = 5


def time_pairs(loop: Loop, watcher: Watcher, seconds: float) -> tuple[list[list[float]], int]:
    """Returns each pair's seconds a step, off and then on, and how many steps ran with the watcher on."""
    steps = max(round(watcher.block_s / loop.run(WARM_UP_STEPS)), 1)
    pairs: list[list[float]] = []
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        pair = [0.0, 0.0]
        for is_on in random.sample([False, True], 2):
            watcher.before_block()
            if is_on:
                with watcher.switched_on():
                    pair[is_on] = loop.run(steps, watcher.around_step)
            else:
                pair[is_on] = loop.run(steps)
        pairs.append(pair)
    return pairs, steps * len(pairs)


def main() -> None:
    plan = json.loads(os.environ["BENCHMARK_PLAN"])
    prepare_torch()
    watcher = make_watcher(plan["watcher"])
    loops = {name: Loop(name) for name in plan["workloads"]}
    for loop in loops.values():
        loop.run(WARM_UP_STEPS)
    warm_up_steps = WARM_UP_STEPS * len(loops)
    until = time.monotonic() + WARM_UP_ON_GPU_S
    while torch.cuda.is_initialized() and time.monotonic() < until:
        next(iter(loops.values())).run(WARM_UP_STEPS)
        warm_up_steps += WARM_UP_STEPS
    watcher.prepare()
    # A watcher's own processes have been started by now, and keep the other cores. The job has a second thread on a
    # GPU, which runs backward while the first waits.
    core = max(os.sched_getaffinity(0))
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {core})
    results = {name: time_pairs(loop, watcher, plan["workloads"][name]) for name, loop in loops.items()}
    watcher.finish()
    # PyTorch aborts if its backward thread still wants the GIL as Python ends, which is likely on one core.
    time.sleep(0.1)
    pairs = {name: result[0] for name, result in results.items()}
    watched_steps = warm_up_steps + sum(result[1] for result in results.values())
    Path("result.json").write_text(json.dumps({"pairs": pairs, "watched_steps": watched_steps}))


if __name__ == "__main__":
    main()
