"""Takes the shim's wrappers of CUDA's libraries and PyTorch's allocators out of a running process, and puts them back.

PyTorch calls such a function through a slot that the loader has filled with the wrapper's address. Writing the real
function's address there leaves the call as it is in a bare process.
"""

from __future__ import annotations

import ctypes
import mmap

import numpy
from hook_switch import WORD, extent, mappings

CALLERS = ("/libtorch_cuda.so", "/libc10_cuda.so", "/libc10.so", "/libtorch_cpu.so", "/libtorch_python.so")
WRAPPED = (b"cuda", b"__cuda", b"cublas", b"cudnn", b"_ZN3c10")


class SymbolInfo(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def unseal_data(library: str) -> list[range]:
    """Returns the library's data with the part before it, which the loader has sealed and this makes writable again."""
    parts = list(mappings(library).items())
    places = [place for place, (_, permissions) in enumerate(parts) if permissions == "rw-p"]
    found = [parts[each][0] for each in sorted({*places, places[0] - 1}) if parts[each][1] in ("r--p", "rw-p")]
    for part in found:
        start, size = ctypes.c_void_p(part.start), ctypes.c_size_t(len(part))
        if ctypes.CDLL(None).mprotect(start, size, mmap.PROT_READ | mmap.PROT_WRITE) != 0:
            raise OSError(f"the data of {library} cannot be made writable")
    return found


def slots_into_shim(part: range) -> list[ctypes.c_size_t]:
    shim = extent("libstallwatch.so")
    words = numpy.ctypeslib.as_array((ctypes.c_size_t * (len(part) // WORD)).from_address(part.start))
    places = numpy.flatnonzero((words >= shim.start) & (words < shim.stop))
    return [ctypes.c_size_t.from_address(part.start + int(place) * WORD) for place in places]


def real_function(wrapper: int) -> int | None:
    symbol = SymbolInfo()
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(wrapper), ctypes.byref(symbol))
    if symbol.address != wrapper or not symbol.name.startswith(WRAPPED):
        return None
    # A search from a library's own handle covers its dependencies, and leaves out what is preloaded.
    library = "libc10.so" if symbol.name.startswith(b"_ZN3c10") else "libtorch_cuda.so"
    return ctypes.cast(ctypes.CDLL(library)[symbol.name.decode()], ctypes.c_void_p).value


class WrapperSwitch:
    """The wrappers are in at first. Make this after some steps, since the loader fills a slot at its first use."""

    def __init__(self) -> None:
        parts = [part for library in CALLERS if mappings(library) for part in unseal_data(library)]
        slots = [slot for part in parts for slot in slots_into_shim(part)]
        self.slots = [(slot, slot.value, real) for slot in slots if (real := real_function(slot.value))]
        if not self.slots:
            raise RuntimeError("no wrapper was found, so their cost would go unmeasured")

    def take_out(self) -> None:
        for slot, _, real in self.slots:
            slot.value = real

    def put_back(self) -> None:
        for slot, wrapper, _ in self.slots:
            slot.value = wrapper
