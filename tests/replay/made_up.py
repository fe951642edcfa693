"""Writes the trace of a run that never happened, for tests that need exact times or a shape that no scenario has."""

from __future__ import annotations

import ctypes
import ctypes.util
import struct
from pathlib import Path

from trace_file import chunk_class

HEADER = b"\x89SWT\r\n\x1a\n" + struct.pack("<I", 1)
# These are in the order of their numbers in proto/phase.proto.
PHASES = ["other", "data", "forward", "backward", "optimizer", "eval", "compile", "rollout"]
RECORDS_IN_CHUNK = 500


def compress(content: bytes) -> bytes:
    zstd = ctypes.CDLL(ctypes.util.find_library("zstd"))
    zstd.ZSTD_compress.restype = ctypes.c_ssize_t
    zstd.ZSTD_compress.argtypes = [*2 * [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_int]
    room = ctypes.create_string_buffer(len(content) + 1024)
    size = zstd.ZSTD_compress(room, len(room), content, len(content), 1)
    assert size > 0
    return room[:size]


def frame(function: str, source: str = "", line: int = 1, file: str = "train.py") -> tuple:
    return file, function, line, source


class MadeUpRun:
    """A run, by default of one rank. Its first step starts training, and so is not steady."""

    def __init__(self):
        self.records, self.frames, self.stacks = [], {}, {}
        self.time_ns, self.steps, self.process = 10**9, 0, 1
        self.add(run={"has_findings": True})
        self.add(process_info={"pid": 1})

    def add(self, **body):
        self.records.append({"time_ns": self.time_ns, "process": self.process, **body})

    def begin_rank(self, rank: int, world_size: int):
        """Gives the records that follow to that rank, in a run of several."""
        self.time_ns, self.steps, self.process = 10**9, 0, rank + 1
        self.add(process_info={"pid": rank + 1, "rank": rank, "world_size": world_size})

    def stack(self, *frames: tuple) -> int:
        """Returns the id of the stack that has these frames, outermost first."""
        if frames not in self.stacks:
            new = []
            for file, function, line, source in frames:
                if (file, function, line, source) not in self.frames:
                    self.frames[file, function, line, source] = len(self.frames)
                    new.append(dict(file=file.encode(), function=function.encode(), line=line, source=source.encode()))
            self.stacks[frames] = len(self.stacks) + 1
            indexes = [self.frames[each] for each in reversed(frames)]
            self.add(stack={"id": self.stacks[frames], "frames": new, "frame_indexes": indexes})
        return self.stacks[frames]

    def sample(self, phase: str, ms: float, *frames: tuple):
        """Adds a sample to the next step."""
        self.add(sample={"stack": self.stack(*frames), "phase": PHASES.index(phase), "weight_us": round(ms * 1000)})

    def step(self, unfinished: bool = False, **phase_ms: float):
        phase_ns = [round(phase_ms.get(phase, 0) * 1e6) for phase in PHASES]
        self.time_ns += sum(phase_ns)
        self.add(step={"phase_ns": phase_ns, "starts_training": self.steps == 0, "unfinished": unfinished})
        self.steps += 1

    def work(self, samples: int, module_ms: dict[str, float], rows: int = 0):
        """Adds a profile of the last step, in which each module of the model has one operator.

        With `rows`, it also has a product of that many.
        """
        modules = [{"type": b"Net"}, *({"parent": 1, "name": name.encode(), "parameters": 1000} for name in module_ms)]
        calls = [
            {"name": b"aten::sin", "module": number, "count": 1, "host_ns": round(ms * 1e6)}
            for number, ms in enumerate(module_ms.values(), 2)
        ]
        factors = [{"type": 6, "sizes": [rows, 8]}, {"type": 6, "sizes": [8, 8]}]
        calls += [{"name": b"aten::mm", "count": 1, "host_ns": 1, "arguments": factors}] if rows else []
        batch = {"module": 1, "inputs": [{"tensor": {"type": 6, "sizes": [samples, 8]}}]}
        duration_ns = round(sum(module_ms.values()) * 1e6)
        self.add(work=dict(modules=modules, calls=calls, batches=[batch], backward_passes=1, duration_ns=duration_ns))

    def save(self, path: Path) -> Path:
        content = HEADER
        for number, start in enumerate(range(0, len(self.records), RECORDS_IN_CHUNK), 1):
            chunk = chunk_class()(records=self.records[start : start + RECORDS_IN_CHUNK], number=number)
            packed = compress(chunk.SerializeToString())
            content += struct.pack("<I", len(packed)) + packed
        path.write_bytes(content)
        return path
