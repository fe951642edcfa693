"""Runs a command so that pidfd_open fails for it and for its collector, as on a kernel before 5.3."""

import ctypes
import os
import struct
import sys

PR_SET_NO_NEW_PRIVS, PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 38, 22, 2
LOAD_CALL_NUMBER = (0x20, 0, 0, 0)
SKIP_UNLESS_PIDFD_OPEN = (0x15, 0, 1, 434)
FAIL_WITH_ENOSYS = (6, 0, 0, 0x50026)
ALLOW = (6, 0, 0, 0x7FFF0000)

rules = [LOAD_CALL_NUMBER, SKIP_UNLESS_PIDFD_OPEN, FAIL_WITH_ENOSYS, ALLOW]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
program = struct.pack("HP", len(rules), ctypes.addressof(code))
libc = ctypes.CDLL(None)
assert libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert libc.prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0) == 0
os.execvp(sys.argv[1], sys.argv[1:])
