"""Takes the shim's hooks out of a running process and puts them back, for hook_cost.py.

A job reaches the hooks through builtins whose C function the shim has swapped, and through one RecordFunction callback.
`originals`, run bare, prints where the builtins' own functions are. `compare`, run under the preload, reads that.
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
    core = torch._C
    owners = [core, core._dynamo.eval_frame, core._ImperativeEngine, core.TensorBase, core._VariableFunctions]
    members = {
        f"{place}.{name}": getattr(owner, name, None) for place, owner in enumerate(owners) for name in dir(owner)
    }
    return {name: function_of(member) for name, member in members.items() if type(member) in DEFINITION_WORD}


def mappings(library: str) -> list[range]:
    lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if line.endswith(library)]
    return [range(*(int(bound, 16) for bound in line.split()[0].split("-"))) for line in lines]


def remove_callback() -> None:
    """The shim adds its callback again after the next backward pass that reaches its hook."""
    libtorch = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so"))
    libtorch["_ZN2at25clearThreadLocalCallbacksEv"]()


def compare(loop: Loop, originals: dict[str, int]) -> dict[str, float]:
    shim = mappings("libstallwatch.so")
    hooked = {name: slot for name, slot in torch_functions().items() if any(slot.value in part for part in shim)}
    if not hooked:
        sys.exit("The shim has swapped no builtin.")
    base = mappings("libtorch_python.so")[0].start
    out = [(slot, base + originals[name]) for name, slot in hooked.items()]
    arms = {"out": out, "out again": out, "in": [(slot, slot.value) for slot in hooked.values()]}
    times: dict[str, list[float]] = {arm: [] for arm in arms}
    for _ in range(ROUNDS):
        for arm in random.sample(list(arms), len(arms)):
            for slot, function in arms[arm]:
                slot.value = function
            if arm != "in":
                remove_callback()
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
