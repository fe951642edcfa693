"""Reads a run's trace without the commands, which mask and summarise what they read."""

from __future__ import annotations

import ctypes
import ctypes.util
import functools
import struct
import subprocess

from google.protobuf import descriptor_pb2, message_factory
from harness import REPOSITORY, Run

HEADER_BYTES = 12


def chunks(run: Run) -> list[bytes]:
    """Of the lasting stream, decompressed."""
    zstd = ctypes.CDLL(ctypes.util.find_library("zstd"))
    zstd.ZSTD_decompress.restype = ctypes.c_ssize_t
    zstd.ZSTD_decompress.argtypes = 2 * [ctypes.c_char_p, ctypes.c_size_t]
    (trace,) = run.runs.glob("*/trace.swt")
    frames, found, room = trace.read_bytes()[HEADER_BYTES:], [], ctypes.create_string_buffer(4 << 20)
    while frames:
        (size,) = struct.unpack_from("<I", frames)
        written = zstd.ZSTD_decompress(room, len(room), frames[4:], size)
        assert written > 0
        found.append(room[:written])
        frames = frames[4 + size :]
    return found


@functools.lru_cache
def chunk_class():
    command = ["protoc", "--include_imports", "--descriptor_set_out=/dev/stdout", "proto/records.proto"]
    schema = descriptor_pb2.FileDescriptorSet.FromString(subprocess.check_output(command, cwd=REPOSITORY))
    (found,) = [kind for name, kind in message_factory.GetMessages(schema.file).items() if name.endswith(".Chunk")]
    return found


def records(run: Run) -> list:
    return [record for chunk in chunks(run) for record in chunk_class().FromString(chunk).records]
