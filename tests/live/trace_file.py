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
    """Returns the chunks of the trace's main file, decompressed."""
    zstd = ctypes.CDLL(ctypes.util.find_library("zstd"))
    zstd.ZSTD_decompress.restype = ctypes.c_ssize_t
    zstd.ZSTD_decompress.argtypes = 2 * [ctypes.c_char_p, ctypes.c_size_t]
    (trace,) = run.runs.glob("*/trace.swt")
    frames, found, room = trace.read_bytes()[HEADER_BYTES:], [], ctypes.create_string_buffer(4 << 20)
    while frames:
        (size,) = struct.unpack_from("<I", frames)
        assert len(frames) >= 4 + size, "the last chunk is half written"
        written = zstd.ZSTD_decompress(room, len(room), frames[4:], size)
        assert written > 0
        found.append(room[:written])
        frames = frames[4 + size :]
    return found


@functools.lru_cache
def message_classes() -> dict:
    command = ["protoc", "--include_imports", "--descriptor_set_out=/dev/stdout", "proto/hosts.proto"]
    schema = descriptor_pb2.FileDescriptorSet.FromString(subprocess.check_output(command, cwd=REPOSITORY))
    return message_factory.GetMessages(schema.file)


def chunk_class():
    return message_classes()["stallwatch.pb.Chunk"]


def records(run: Run) -> list:
    return [record for chunk in chunks(run) for record in chunk_class().FromString(chunk).records]
