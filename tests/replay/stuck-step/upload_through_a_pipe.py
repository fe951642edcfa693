"""An upload through a pipe to a child that reads slowly."""

import fcntl
import subprocess
import sys

from common_idle import trial

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

trial(0.5)
reader = "import os, time; [time.sleep(0.05) for _ in iter(lambda: os.read(0, 4096), b'')]"
with subprocess.Popen([sys.executable, "-c", reader], stdin=subprocess.PIPE, bufsize=0) as child:
    fcntl.fcntl(child.stdin, fcntl.F_SETPIPE_SZ, 4096)
    for _ in range(120):
        child.stdin.write(bytes(4096))

# Expect: nothing
