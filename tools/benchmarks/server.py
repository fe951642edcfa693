"""Replays 1,024 ranks through `stallwatch serve`, and measures the server."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path

MAX_CORES = 0.5
MAX_MIB = 500
MAX_SECONDS_TO_NAME = 5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--seconds", default="90")
    options = parser.parse_args()
    serve = [options.build / "stallwatch", "serve", "--listen", "0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout is not None
        address = server.stdout.readline().split()[-1]
        start = time.monotonic()
        replay = [options.build / "tools/benchmarks/replay_ranks", address, options.seconds]
        done = subprocess.run(replay, stdout=subprocess.PIPE, text=True)
        ticks = sum(map(int, Path(f"/proc/{server.pid}/stat").read_text().split()[13:15]))
        cores = ticks / os.sysconf("SC_CLK_TCK") / (time.monotonic() - start)
        mib = int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0]) / 1024
        server.terminate()
    print(f"{done.stdout}the server used {cores:.0%} of a core, and at most {mib:.0f} MiB")
    if done.returncode != 0:
        return 1
    seconds = float(re.findall(r"named after (\S+) s", done.stdout)[0])
    return 0 if cores < MAX_CORES and mib < MAX_MIB and seconds <= MAX_SECONDS_TO_NAME else 1


if __name__ == "__main__":
    sys.exit(main())
