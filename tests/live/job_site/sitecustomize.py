"""Keeps a test's job clear of a race in PyTorch, which can abort it at exit whether it is watched or not.

`backward()` returns before autograd's thread for the GPU has let go of the graph, and a collective returns before
Gloo's thread has let go of the work. Both hold Python objects, so freeing them takes the GIL. If Python has begun to
shut down by then, it ends that thread inside a destructor, and C++ aborts the process. A short job on a loaded machine
can end that soon. So each job waits for PyTorch's threads to fall asleep before Python shuts down.

Python imports this file by itself, since the tests put its folder on PYTHONPATH.
"""

import atexit
import contextlib
import os
import time

# A thread that never falls asleep must not keep the job from ending.
PATIENCE_S = 10


def is_busy(thread):
    # Python gives up the GIL to read a file, which wakes a thread that waits for it. So that one counts as running.
    with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/stat", "rb") as stat:
        name, _, rest = stat.read().partition(b"(")[2].rpartition(b") ")
        return name.startswith((b"pt_autograd", b"pt_gloo")) and rest[:1] in (b"R", b"D")
    return False


@atexit.register
def wait_for_pytorch_threads():
    deadline = time.monotonic() + PATIENCE_S
    with contextlib.suppress(OSError):
        while any(map(is_busy, os.listdir("/proc/self/task"))) and time.monotonic() < deadline:
            time.sleep(0.001)
