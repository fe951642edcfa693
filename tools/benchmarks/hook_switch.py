"""Takes the shim's hooks out of a running process, and puts them back.

A step reaches the hooks in two ways: through builtins of PyTorch whose C function the shim has swapped, and through a
RecordFunction callback of the training thread. Run as a script without the preload, this prints where the builtins'
own functions are, which is what `HookSwitch` needs to know.
"""

from __future__ import annotations

import ctypes
import json
import types
from pathlib import Path

import torch

WORD = ctypes.sizeof(ctypes.c_void_p)
# Where each kind of builtin points to its PyMethodDef, in words.
DEFINITION_WORD = {types.BuiltinFunctionType: 2, types.MethodDescriptorType: 5}
# An at::ThreadLocalState takes some hundreds of bytes.
STATE_BYTES = 1 << 14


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


def mappings(library: str) -> dict[range, str]:
    """Returns the library's addresses in order, each with its permissions, such as `rw-p`."""
    lines = [line.split() for line in Path("/proc/self/maps").read_text().splitlines() if line.endswith(library)]
    return {range(*(int(bound, 16) for bound in line[0].split("-"))): line[1] for line in lines}


def extent(library: str) -> range:
    parts = list(mappings(library))
    return range(parts[0].start, parts[-1].stop)


def function_offsets() -> dict[str, int]:
    base = extent("libtorch_python.so").start
    return {name: slot.value - base for name, slot in torch_functions().items()}


class HookSwitch:
    """The hooks are in at first. Switch them between steps, on the thread that trains."""

    def __init__(self, bare_offsets: dict[str, int]) -> None:
        shim, base = extent("libstallwatch.so"), extent("libtorch_python.so").start
        self.builtins = [
            (slot, slot.value, base + bare_offsets[name])
            for name, slot in torch_functions().items()
            if slot.value in shim
        ]
        self.torch = ctypes.PyDLL("libtorch_cpu.so")
        self.state = ctypes.create_string_buffer(STATE_BYTES)

    def take_out(self) -> None:
        for slot, _, original in self.builtins:
            slot.value = original
        # A callback that is merely disabled is still copied for every autograd node, so it has to go altogether.
        self.torch["_ZN2at16ThreadLocalStateC1Ev"](self.state)
        self.torch["_ZN2at25clearThreadLocalCallbacksEv"]()

    def put_back(self) -> None:
        for slot, hook, _ in self.builtins:
            slot.value = hook
        self.torch["_ZN2at16ThreadLocalState19setThreadLocalStateERKS0_"](self.state)


if __name__ == "__main__":
    print(json.dumps(function_offsets()))
