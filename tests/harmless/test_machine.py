"""The job is unharmed where the machine has little room, or nobody listens."""

import contextlib
import os
import subprocess

import pytest
from harmless import (
    STATUS,
    after_mounting,
    assert_unharmed,
    assert_watched,
    copy_library,
    go_on_after,
    script,
    succeeds,
)
from harness import PRELUDE, SHIM, Run

# Python ignores SIGPIPE, but many scripts want it back.
DEFAULT_SIGPIPE = "import signal\nsignal.signal(signal.SIGPIPE, signal.SIG_DFL)\n"


@pytest.fixture(params=["collector", "shim"])
def speaker(request, tmp_path) -> dict:
    """Variables under which that part writes to stderr. The shim does so only when it cannot watch."""
    return {"LD_PRELOAD": copy_library(tmp_path / "lib", with_collector=False) if request.param == "shim" else SHIM}


UNWRITABLE_FOLDERS = {
    "No space left on device": "mount -t tmpfs -o size=4k none runs && head -c 4096 /dev/zero >runs/fill",
    "Read-only file system": "mount -t tmpfs -r none runs",
}


@pytest.mark.parametrize("error", UNWRITABLE_FOLDERS)
def test_a_folder_that_takes_no_trace(tmp_path, error):
    prefix = after_mounting("mkdir runs && " + UNWRITABLE_FOLDERS[error])
    with Run(tmp_path, *script(between='rest("trained")'), prefix=prefix) as run:
        go_on_after(run, "trained", f"{error}; alerts go on")
        assert_unharmed(run)
    assert run.stderr.count("alerts go on") == 1
    assert "20 steps" in run.stderr


def test_small_shared_memory(tmp_path):
    prefix = after_mounting("mount -t tmpfs -o size=128k none /dev/shm")
    assert_watched(assert_unharmed(Run(tmp_path, *script(), prefix=prefix)))


def test_low_descriptor_limit(tmp_path):
    assert_watched(assert_unharmed(Run(tmp_path, *script(), prefix=["prlimit", "--nofile=32"])))


def test_fork_and_exit_with_no_descriptor_to_spare(tmp_path):
    ending = f"""
        import contextlib, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with contextlib.suppress(OSError):
            while True:
                os.dup(0)
        if os.fork() == 0:
            step()
            os._exit({STATUS})
        sys.exit(os.wait()[1] >> 8)
    """
    run = assert_unharmed(Run(tmp_path, *script(ending=ending)))
    assert run.stderr.count("not watching: cannot create shared memory: Too many open files") == 1
    assert_watched(run)


def test_stderr_closed(tmp_path, speaker):
    # The job's first file gets the number 2.
    prelude = "data = open('data', 'w')\nassert data.fileno() == 2\n" + PRELUDE
    prefix = ["sh", "-c", 'exec "$@" 2>&-', "sh"]
    assert_unharmed(Run(tmp_path, *script(), prelude=prelude, prefix=prefix, env=speaker))
    assert (tmp_path / "data").read_text() == ""


def test_stderr_is_a_full_pipe_that_nobody_reads(tmp_path, speaker):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, bytes(4096))
    os.set_blocking(writer, True)
    with open(reader), open(writer, "w"):
        assert_unharmed(Run(tmp_path, *script(), env=speaker, stderr=writer))
        assert os.get_blocking(writer)


def test_stderr_is_a_pipe_whose_reader_has_gone(tmp_path, speaker):
    run = Run(tmp_path, *script(before=DEFAULT_SIGPIPE), env=speaker, stderr=subprocess.PIPE)
    run.process.stderr.close()
    assert_unharmed(run)


@pytest.mark.parametrize("allocator", ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"])
def test_beside_a_preloaded_allocator(tmp_path, allocator):
    is_installed = succeeds("env", f"LD_PRELOAD={allocator}", "grep", "-q", allocator, "/proc/self/maps")
    assert is_installed, "install the packages in tests/packages.txt"
    assert succeeds("env", f"LD_PRELOAD={allocator} {SHIM}", "cat", "/proc/self/maps")
    assert_watched(assert_unharmed(Run(tmp_path, *script(), env={"LD_PRELOAD": f"{SHIM} {allocator}"})))
