"""Lets a script stop its collector. Recordings name lines of this file, so add to its end."""

import os
import signal
import subprocess
from pathlib import Path


def collector_pid():
    """The collector names the file of raw records after its pid."""
    (raw,) = Path().glob("*.raw")
    return int(raw.stem)


def stop_collector_until_exit():
    """The collector then finds the job and its workers gone, and has not seen them go."""
    wait_for_exit = f"while [ -e /proc/{os.getpid()} ]; do sleep 0.1; done"
    subprocess.run(["setsid", "--fork", "sh", "-c", f"{wait_for_exit}; kill -CONT {collector_pid()}"], check=True)
    os.kill(collector_pid(), signal.SIGSTOP)
