"""Unusual ways to leave keep their output and their exit code."""

import re
import signal
import subprocess

from harmless import OUR_LINES, STATUS, STEPS, assert_no_error, assert_unharmed, assert_watched, bare, script
from harness import PATIENCE_S, Run, wait_until

DAEMONISE = f"""
    def go_on_in_a_child(status):
        # A collector waits only briefly for a child that the machine has yet to run, so the parent stays until then.
        reader, writer = os.pipe()
        if os.fork():
            os.read(reader, 1)
            os._exit(status)
        os.write(writer, b".")

    go_on_in_a_child({STATUS})
    os.setsid()
    go_on_in_a_child(0)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.closerange(3, 1024)
    pause("detached")
"""


def test_exec(tmp_path):
    run = assert_unharmed(Run(tmp_path, *script(ending=f"os.execlp('sh', 'sh', '-c', 'sleep 1; exit {STATUS}')")))
    assert_watched(run)


def test_os_exit(tmp_path):
    run = assert_unharmed(Run(tmp_path, *script(ending=f"os._exit({STATUS})")))
    assert_watched(assert_no_error(run))
    assert run.rank["ending"] == [f"ended with status {STATUS}"]


def test_daemonising(tmp_path):
    with Run(tmp_path, *script(between=DAEMONISE), stderr=subprocess.PIPE) as run:
        # Whoever starts a daemon reads its stderr to the end, while it still runs.
        said = run.process.communicate(timeout=PATIENCE_S)[1].decode()
        pause = wait_until(lambda: next(tmp_path.glob("detached"), None), "the daemon")
        running = run.processes()
        pause.unlink()
        wait_until(lambda: not run.processes(), "the daemon to end")
        assert_unharmed(run)
    assert OUR_LINES.sub("", said) == ""
    (daemon,) = [rank for rank in run.report["ranks"] if rank["pid"] in running]
    assert daemon["steps"] >= STEPS / 2


def test_crash_beside_faulthandler(tmp_path):
    parts = script(
        before="import faulthandler; faulthandler.enable(all_threads=False)", ending="faulthandler._sigsegv()"
    )
    run = Run(tmp_path, *parts).finish(-signal.SIGSEGV)
    assert run.stdout == bare()[0]
    expected = r'Fatal Python error: Segmentation fault\n\nStack .*\n  File ".*train.py", line \d+ in'
    assert re.match(expected, OUR_LINES.sub("", run.stderr))
    assert_watched(run)
