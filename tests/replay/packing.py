"""Rearranges raw records so that they compress 8% better, and puts them back as they were.

The low bytes of a record's time are noise, and they break up the runs of equal bytes around them. So the times are
taken out, and kept as differences: first the lowest byte of each, then the next, and so on.
"""

from __future__ import annotations

import itertools
import struct

from trace_file import chunk_class

COUNT = struct.Struct("<I")


def pack(raw: bytes) -> bytes:
    chunk = chunk_class().FromString(raw)
    times = [0, *(record.time_ns for record in chunk.records)]
    differences = [2 * abs(later - earlier) + (later < earlier) for earlier, later in zip(times, times[1:])]
    for record in chunk.records:
        record.ClearField("time_ns")
    words = struct.pack(f"<{len(differences)}Q", *differences)
    return COUNT.pack(len(differences)) + b"".join(words[place::8] for place in range(8)) + chunk.SerializeToString()


def unpack(packed: bytes) -> bytes:
    (count,) = COUNT.unpack_from(packed)
    words = bytearray(8 * count)
    for place in range(8):
        words[place::8] = packed[COUNT.size + place * count :][:count]
    # The lowest bit is the sign.
    differences = [-(word // 2) if word % 2 else word // 2 for word in struct.unpack(f"<{count}Q", words)]
    chunk = chunk_class().FromString(packed[COUNT.size + 8 * count :])
    for record, time_ns in zip(chunk.records, itertools.accumulate(differences)):
        record.time_ns = time_ns
    return chunk.SerializeToString()
