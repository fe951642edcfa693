"""The small job that the harmlessness tests run, and the bare run that they hold it to."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, PYTHON, SHIM, Run, train, wait_until

STATUS = 3
STEPS = 20
OUR_LINES = re.compile(r"^stallwatch: .*\n(?:  .*\n)*", re.M)

# The job updates by hand, because importing an optimizer takes seconds.
DEFINITIONS = """
import hashlib
torch.manual_seed(0)
model, x = mlp(16), torch.randn(80, 16)

def step(batch=x):
    model.zero_grad()
    (model(batch) - batch).square().mean().backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.01 * parameter.grad

def epoch(workers=0):
    for batch in DataLoader(x, batch_size=8, num_workers=workers):
        step(batch)

def weights():
    return hashlib.sha256(repr([parameter.tolist() for parameter in model.parameters()]).encode()).hexdigest()

def pause(name):
    "Makes backward passes, which change no weight, until the test removes the file."
    open(name, "w").close()
    while os.path.exists(name):
        model(x).sum().backward()
        time.sleep(0.01)

def rest(name, work=lambda: None):
    "Takes no step, and calls `work` again and again, until the test removes the file."
    open(name, "w").close()
    while os.path.exists(name):
        work()
        time.sleep(0.05)
"""


def script(before="", between="", ending=f"sys.exit({STATUS})") -> list[str]:
    """Two epochs. The parts that a test adds must print nothing and change no weight."""
    second_half = "epoch(workers=1)\nprint(weights(), flush=True)\n"
    return [DEFINITIONS, before, "\nepoch()\n", between, "\n", second_half, ending]


@functools.lru_cache
def bare() -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        run = train(folder, *script(), watched=False, status=STATUS)
        assert re.fullmatch("[0-9a-f]{64}\n", run.stdout)
        return run.stdout, run.stderr


def assert_unharmed(run: Run, status=STATUS) -> Run:
    run.finish(status)
    assert (run.stdout, OUR_LINES.sub("", run.stderr)) == bare()
    return run


def sections(run: Run) -> dict:
    """What each case printed, of a job that runs several."""
    return dict(re.findall(r"^== (\w+)\n(.*?)(?=^== |\Z)", run.stdout, re.M | re.S))


def assert_watched(run: Run):
    assert (run.rank["steps"], run.rank["dropped_records"]) == (STEPS, 0)


def assert_no_error(run: Run) -> Run:
    """Warnings are let pass, since a loaded machine can make any job look slow."""
    assert "error[" not in run.stderr, run.stderr
    assert [finding for finding in run.warnings if finding["severity"] == "error"] == []
    return run


def await_pause(run: Run, name: str) -> Path:
    """Waits until the job is in `pause(name)` or `rest(name)`, and returns the file to remove."""
    path = run.folder / name
    wait_until(lambda: path.exists() or run.process.poll() is not None, f"the pause {name}")
    assert path.exists(), run.stderr
    return path


def go_on_after(run: Run, name: str, text: str):
    """Keeps the job in `pause(name)` or `rest(name)` until the text has been printed."""
    marker = await_pause(run, name)
    run.wait_for(text)
    marker.unlink()


def await_collector(run: Run) -> int:
    """Returns the collector's pid, once it has seen the job train."""
    wait_until(lambda: list(run.folder.glob("runs/*/trace.swt")), "the trace")
    (collector,) = run.collectors()
    return collector


@contextlib.contextmanager
def stopped_collector(run: Run):
    """Stops the collector during the job's `pause("running")`, and lets the job go on."""
    pause = await_pause(run, "running")
    collector = await_collector(run)
    os.kill(collector, signal.SIGSTOP)
    try:
        pause.unlink()
        yield
    finally:
        os.kill(collector, signal.SIGCONT)


def copy_library(folder: Path, with_collector: bool) -> Path:
    folder.mkdir()
    if with_collector:
        shutil.copy(BUILD / "stallwatch-collector", folder)
    return Path(shutil.copy(SHIM, folder))


def succeeds(*command) -> bool:
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


def after_mounting(commands: str) -> list[str]:
    """A prefix that runs the shell commands first, with mounts of its own."""
    if not succeeds("unshare", "-rm", "mount", "-t", "tmpfs", "none", tempfile.gettempdir()):
        pytest.skip("this machine refuses a user and mount namespace")
    return ["unshare", "-rm", "sh", "-c", f'{commands} && exec "$@"', "sh"]


def as_user(offset: int) -> list[str]:
    """A prefix that changes to an id that no account has."""
    number = 3_000_000 + 2 * os.getpid() + offset
    prefix = ["setpriv", f"--reuid={number}", f"--regid={number}", "--clear-groups"]
    if not succeeds(*prefix, "true"):
        pytest.skip("cannot act as another user here")
    return prefix


def without_privileges(folder: Path) -> dict:
    """Options for `Run`. Under root it runs as a stranger, who gets `folder`, the library and Python."""
    if os.geteuid() != 0:
        return {}
    if not succeeds("unshare", "-m", "true"):
        pytest.skip("this machine refuses a mount namespace")
    folder.chmod(0o777)
    (folder / "python").mkdir()
    prefix = subprocess.check_output([PYTHON, "-c", "import sys; print(sys.prefix, end='')"], text=True)
    python = folder / "python" / Path(shutil.which(PYTHON)).relative_to(prefix)
    library = copy_library(folder / "lib", with_collector=True)
    command = f'mount --bind "{prefix}" python && shift && exec {" ".join(as_user(0))} "{python}" "$@"'
    return {"prefix": ["unshare", "-m", "sh", "-c", command, "sh"], "env": {"LD_PRELOAD": library, "HOME": folder}}
