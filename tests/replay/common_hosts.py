"""What the scenarios of two hosts share. Recordings name lines of this file, so add to its end."""

import contextlib
import os
from pathlib import Path


def signal_own_collector(number):
    """Each host has a folder of its own, which is also its collector's working folder."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").samefile(".") and (process / "exe").resolve().name == "stallwatch-collector":
                os.kill(int(process.name), number)
