"""Takes the shim's hooks out of a running process and puts them back, for hook_cost.py.

After its first steps, a job reaches the hooks only through builtins whose C function the shim has swapped.
`originals`, run bare, prints where those functions are. `compare`, run under the preload, reads that.
Each is followed by a workload's name.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import random
import statistics
import sys
import types
from pathlib import Path

import torch
from workloads import Loop

ROUNDS = 600
BLOCK_STEPS = 20
WORD = ctypes.sizeof(ctypes.c_void_p)
# Where each kind of builtin points to its PyMethodDef, in words.
DEFINITION_WORD = {types.BuiltinFunctionType: 2, types.MethodDescriptorType: 5}


def function_of(builtin: object) -> ctypes.c_size_t:
    definition = ctypes.c_size_t.from_address(id(builtin) + DEFINITION_WORD[type(builtin)] * WORD)
    return ctypes.c_size_t.from_address(definition.value + WORD)


def torch_functions() -> dict[str, ctypes.c_size_t]:
    core, profiler = torch._C, torch.ops.profiler
    owners = [core, core._dynamo.eval_frame, core._ImperativeEngine, core.TensorBase, core._VariableFunctions]
    owners += [profiler._record_function_enter_new, profiler._record_function_exit._RecordFunction]
    members = {
        f"{place}.{name}": getattr(owner, name, None) for place, owner in enumerate(owners) for name in dir(owner)
    }
    return {name: function_of(member) for name, member in members.items() if type(member) in DEFINITION_WORD}


def mappings(library: str) -> list[range]:
    lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if line.endswith(library)]
    return [range(*(int(bound, 16) for bound in line.split()[0].split("-"))) for line in lines]


def compare(loop: Loop, originals: dict[str, int]) -> dict[str, float]:
    shim = mappings("libstallwatch.so")
    hooked = {name: slot for name, slot in torch_functions().items() if any(slot.value in part for part in shim)}
    # Otherwise a callback sees the scopes, and would stay in.
    if sum(name.endswith("._op") for name in hooked) != 2:
        sys.exit("The shim has not swapped the builtins behind `record_function`.")
    base = mappings("libtorch_python.so")[0].start
    out = [(slot, base + originals[name]) for name, slot in hooked.items()]
    arms = {"out": out, "out again": out, "in": [(slot, slot.value) for slot in hooked.values()]}
    times: dict[str, list[float]] = {arm: [] for arm in arms}
    for _ in range(ROUNDS):
        for arm in random.sample(list(arms), len(arms)):
            for slot, function in arms[arm]:
                slot.value = function
            loop.run(2)  # so that the change itself is not timed
            times[arm].append(loop.run(BLOCK_STEPS) * 1e6)
    added = {arm: statistics.median(a - b for a, b in zip(times[arm], times["out"])) for arm in ("in", "out again")}
    return {"step": statistics.median(times["out"]), **added}


def main() -> None:
    loop = Loop(sys.argv[2], contextlib.nullcontext)
    if sys.argv[1] == "originals":
        base = mappings("libtorch_python.so")[0].start
        print(json.dumps({name: slot.value - base for name, slot in torch_functions().items()}))
        return
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    loop.run(2000)
    print(json.dumps(compare(loop, json.load(sys.stdin))))


if __name__ == "__main__":
    main()
