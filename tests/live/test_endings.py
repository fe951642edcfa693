"""The collector sees how each process of a job has ended. What it says of that is in tests/replay/process-died."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest
from harmless import DEFINITIONS, OUR_LINES, after_mounting, assert_no_error, await_pause, stopped_collector
from harness import PATIENCE_S, REPOSITORY, Run, train, wait_until
from observed_job import ObservedJob

WITHOUT_PIDFD = [sys.executable, REPOSITORY / "tests/replay/common_without_pidfd.py"]
KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))

# The kernel counts its kills for lack of memory over the whole machine, so these tests take turns.
counts_memory_kills = pytest.mark.xdist_group("memory_kills")


@counts_memory_kills
def test_without_a_pidfd_the_signal_is_read_before_the_process_is_reaped(tmp_path):
    with ObservedJob(tmp_path, "epoch()\ntime.sleep(1000)  # culprit", prefix=WITHOUT_PIDFD) as job:
        job.await_record("pulse", lambda pulse: job.lines(pulse.stack) == ["time.sleep(1000)"])
        os.kill(job.process.pid, signal.SIGKILL)
        ending = job.await_record("exit")
        job.finish(-signal.SIGKILL)
    assert (ending.clean, ending.signal, ending.killed_for_memory) == (False, signal.SIGKILL, False)
    job.assert_first("process-died", "SIGKILL", "10 steps had finished")


@pytest.mark.skipif(KERNEL < (6, 15), reason="a pidfd keeps the exit status from Linux 6.15 on")
def test_a_pidfd_tells_the_signal_of_a_process_that_has_been_reaped(tmp_path):
    with ObservedJob(tmp_path, "pause('running')\nos.kill(os.getpid(), 11)") as job:
        with stopped_collector(job):
            job.process.wait(PATIENCE_S)
        job.finish(-signal.SIGSEGV)
    assert job.await_record("exit").signal == signal.SIGSEGV


@pytest.fixture
def small_cgroup():
    """Lies inside the test's own cgroup, so that the job stays within any limit that the test has."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    for controller, limit in [("memory", "memory.limit_in_bytes"), ("", "memory.max")]:
        parent = Path(f"/sys/fs/cgroup/{controller}{own.get(controller)}")
        folder = parent / f"stallwatch-test-{os.getpid()}"
        if not (parent / "cgroup.procs").exists() or not os.access(parent, os.W_OK):
            continue
        folder.mkdir()
        try:
            if (folder / limit).exists():
                (folder / limit).write_text(str(1 << 30))
                yield folder
                return
        finally:
            folder.rmdir()
    pytest.skip("cannot make a cgroup with a memory limit")


@counts_memory_kills
def test_out_of_memory(tmp_path, small_cgroup):
    script = f"""
        epoch()
        open("{small_cgroup}/cgroup.procs", "w").write(str(os.getpid()))
        kept = [torch.ones(1 << 24) for _ in range(64)]
    """
    train(tmp_path, DEFINITIONS, script, status=-signal.SIGKILL).assert_first("process-died", "out of memory")


WORKER = """
class Samples(Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        if index == 20:
            fail()
        return x

for batch in DataLoader(Samples(), batch_size=None, num_workers=1):
    step(batch)
"""


def test_a_worker_that_exits_with_no_descriptor_left(tmp_path):
    fail = """
        import contextlib
        def fail():
            rest("fetching")
            with contextlib.suppress(OSError):
                while True:
                    os.dup(0)
            os._exit(3)
    """
    with ObservedJob(tmp_path, fail, WORKER, prefix=["prlimit", "--nofile=100"]) as job:
        job.await_record("sample", lambda sample: "fail()" in job.lines(sample.stack))
        job.await_pulse_in("fetching", lambda _: True)
        job.finish(1)
    worker, rank = sorted((record.exit for record in job.records("exit")), key=lambda ending: -ending.status)
    assert (worker.status, worker.was_loader_worker, worker.lacked_descriptors) == (3, True, True)
    assert "fail()" in job.lines(worker.stack)
    assert (rank.was_loader_worker, rank.descriptor_limit) == (False, 100)


def test_a_worker_that_starts_and_dies_while_the_collector_is_not_looking(tmp_path):
    fail = "def fail():\n    os.kill(os.getpid(), 11)\npause('running')\n"
    with Run(tmp_path, DEFINITIONS, fail, WORKER) as run:
        with stopped_collector(run):
            run.process.wait(PATIENCE_S)
        run.finish(1).assert_first("process-died", "loader worker")


def test_a_worker_that_dies_of_a_full_shared_memory(tmp_path):
    fail = """
        import mmap
        def fail():
            with open("/dev/shm/big", "w+b") as file:
                file.truncate(1 << 26)
                mmap.mmap(file.fileno(), 0).write(bytes(1 << 26))
    """
    job = ObservedJob(tmp_path, fail, WORKER, prefix=after_mounting("mount -t tmpfs -o size=4m none /dev/shm"))
    assert job.finish(1).await_record("exit", lambda ending: not ending.clean).shared_memory_full


def test_an_exception_keeps_its_traceback_and_its_secrets_stay_out_of_the_trace(tmp_path):
    script = """
        epoch()
        os.environ["TOKEN"] = "from-a-dot-env-file"
        sys.argv.append("--key=" + "k" * 12)
        raise ValueError("refused " + os.environ["TOKEN"] + " and " + sys.argv[1][6:] + " at /some/long/path")
    """
    run = assert_no_error(train(tmp_path, DEFINITIONS, script, status=1, env={"FOLDER": "/some/long/path"}))
    (ending,) = run.rank["ending"]
    assert re.fullmatch(
        r"ended by an uncaught ValueError at train.py:\d+: refused \*{3} and \*{3} at /some/long/path", ending
    )
    watched = OUR_LINES.sub("", run.stderr)
    assert watched == train(tmp_path, DEFINITIONS, script, status=1, watched=False).stderr


def test_a_name_error_before_training_gets_the_swallowed_import(tmp_path):
    script = """
        try:
            from fused_ops import fast_scan
        except ImportError:
            pass
        fast_scan()
    """
    assert "`import fused_ops` had failed unseen at train.py:" in train(tmp_path, script, status=1).stderr


def test_sigterm_to_the_job_and_its_collector_is_no_death(tmp_path):
    with Run(tmp_path, DEFINITIONS, "epoch()\nrest('trained')") as run:
        await_pause(run, "trained")
        # A scheduler signals every process, the collector too.
        for pid in run.processes():
            os.kill(pid, signal.SIGTERM)
        # Until the job is reaped, its signal can be read on any kernel.
        wait_until(lambda: not run.collectors(), "the collector to end")
        run.finish(-signal.SIGTERM)
    assert assert_no_error(run).rank["ending"] == ["ended by SIGTERM, a request from outside"]


HANDLERS = {
    "Ctrl-C": (signal.SIGINT, "signal.default_int_handler", -signal.SIGINT, "ended by Ctrl-C"),
    "the job's own": (signal.SIGTERM, "lambda *_: sys.exit(7)", 7, "ended with status 7"),
}


@pytest.mark.parametrize("name", HANDLERS)
def test_a_handler_runs_and_sets_the_status(tmp_path, name):
    number, handler, status, said = HANDLERS[name]
    script = f"""
        import signal
        signal.signal({number.value}, {handler})
        epoch()
        signal.raise_signal({number.value})
    """
    (ending,) = assert_no_error(train(tmp_path, DEFINITIONS, script, status=status)).rank["ending"]
    assert ending.startswith(said)
