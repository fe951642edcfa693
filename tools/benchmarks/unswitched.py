"""Measures the part of the shim that overhead.py cannot switch off.

That part is the wrappers of libc, the audit hook and the callback of the garbage collector. Its cost is far
less than two processes differ by in time, so this counts instructions, with Callgrind: of a bare process, and of one
under the preload with its hooks taken out.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

from trainer import HERE, Trainer, steady_malloc

STEPS = {"tiny MLP": 200, "200 modules": 12, "small transformer": 4}


def count_instructions(build: Path, bare_offsets: dict[str, int] | None) -> dict[str, float]:
    callgrind = ["valgrind", "--tool=callgrind", "--instr-atstart=no"]
    trainer = Trainer(build, watched=bare_offsets is not None, prefix=callgrind, env=steady_malloc())

    def control(option: str) -> None:
        subprocess.run(["callgrind_control", option, str(trainer.pid)], check=True, capture_output=True)

    for workload in STEPS:
        trainer.run(workload, 10)
    if bare_offsets is not None:
        trainer.ask({"take_hooks_out": bare_offsets})
    control("--instr=on")
    counts = {}
    for part, (workload, steps) in enumerate(STEPS.items(), 1):
        control("--zero")
        trainer.run(workload, steps)
        control("--dump")
        dump = Path(trainer.folder.name, f"callgrind.out.{trainer.pid}.{part}").read_text()
        counts[workload] = int(re.findall(r"^totals: (\d+)", dump, re.M)[0]) / steps
    control("--instr=off")
    trainer.finish()
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), required=True)
    build = parser.parse_args().build
    bare = count_instructions(build, None)
    preloaded = count_instructions(
        build, json.loads(subprocess.check_output([sys.executable, HERE / "hook_switch.py"]))
    )
    for workload, count in bare.items():
        added = preloaded[workload] - count
        print(f"{workload}: {count:,.0f} instructions a step; what stays on adds {added:,.0f}, {added / count:+.2%}")


if __name__ == "__main__":
    main()
