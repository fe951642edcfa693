"""The collector alerts while a file system that it shares with the job does not answer."""

import os

import pytest
from harmless import DEFINITIONS, succeeds
from harness import PYTHON, Run

# Nobody serves this mount, so every call on it waits.
HANG = """
import ctypes, os
libc = ctypes.CDLL(None)

def hang(folder):
    os.makedirs(folder, exist_ok=True)
    fuse = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={fuse},rootmode=40000,user_id=0,group_id=0"
    assert libc.mount(b"none", folder.encode(), b"fuse", 0, options.encode()) == 0
    return fuse
"""
QUICK = {"STALLWATCH_STUCK_AFTER": 2}


@pytest.fixture
def prefix(tmp_path):
    prefix = ["unshare", "--map-root-user", "--mount"]
    if not succeeds(*prefix, PYTHON, "-c", HANG + f"hang({str(tmp_path / 'trial')!r})"):
        pytest.skip("this machine refuses a FUSE mount in a user namespace")
    return prefix


def test_the_folder_hangs_before_the_run_is_made(tmp_path, prefix):
    script = "hang('runs')\nepoch()\nopen('runs/checkpoint', 'w')"
    env = {**QUICK, "STALLWATCH_KILL_STUCK": 3, "STALLWATCH_ALERTS": "runs/alerts.jsonl"}
    with Run(tmp_path, DEFINITIONS, HANG, script, env=env, prefix=prefix) as run:
        run.wait_for("error[stuck-step]").finish(status=None)
    assert "open('runs/checkpoint', 'w')" in run.stderr and "ended by stallwatch" in run.stderr


def test_the_folder_and_the_source_hang_in_mid_run_and_the_trace_is_whole_afterwards(tmp_path, prefix):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/saving.py").write_text("def save():\n    open('mended').read()\n")
    os.mkfifo(tmp_path / "mended")
    script = """
        import glob
        from project import saving
        epoch()
        while not glob.glob("runs/*/trace.swt"):
            time.sleep(0.05)
        mounts = {folder: hang(folder) for folder in ["runs", "project"]}
        epoch()
        saving.save()
        for folder, fuse in mounts.items():
            os.close(fuse), libc.umount2(folder.encode(), 2)
        epoch()
    """
    with Run(tmp_path, DEFINITIONS, HANG, script, env=QUICK, prefix=prefix) as run:
        run.wait_for("error[stuck-step]").wait_for("saving.py:2 in `save`").wait_for("does not answer; alerts go on")
        (tmp_path / "mended").write_text("")
        run.finish()
    assert (run.rank["steps"], run.warnings[0]["id"]) == (30, "stuck-step")
