"""Every way that a job can end is told as what it was."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import MODEL, PATIENCE_S, PRELUDE, Run, train

STEPS = MODEL + "for _ in range(7):\n    update(model, optimizer, x)\n"

# Makes pidfd_open fail for the process and its collector, as on a kernel before 5.3.
OLD_KERNEL = """
import ctypes, struct
load_call, if_pidfd_open, fail, allow = (0x20, 0, 0, 0), (0x15, 0, 1, 434), (6, 0, 0, 0x50026), (6, 0, 0, 0x7FFF0000)
rules = ctypes.create_string_buffer(struct.pack("HBBI" * 4, *load_call, *if_pidfd_open, *fail, *allow))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0 and libc.prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(rules)), 0, 0) == 0
"""


def can_mount() -> bool:
    return (
        bool(shutil.which("unshare")) and not subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode
    )


def with_small_shared_memory(size):
    return ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o size={size} none /dev/shm && exec "$@"', "sh"]


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSEGV"])
@pytest.mark.parametrize("kernel", ["new", "old"])
def test_signal(tmp_path, name, kernel):
    number = signal.Signals[name]
    script = f"time.sleep(1), os.kill(os.getpid(), {number.value})  # culprit"
    run = train(tmp_path, STEPS, script, prelude=OLD_KERNEL * (kernel == "old") + PRELUDE, status=-number)
    finding = run.assert_first("process-died", "7 steps had finished")
    assert "out of memory" not in finding["message"]
    # Without a pidfd the status is there only for a moment, which a busy machine can miss.
    assert name in finding["message"] or (kernel == "old" and "cause is unknown" in str(finding["notes"]))
    assert run.rank["steps"] == 7


@pytest.fixture
def small_cgroup():
    for root, limit in [("/sys/fs/cgroup/memory", "memory.limit_in_bytes"), ("/sys/fs/cgroup", "memory.max")]:
        folder = Path(root, f"stallwatch-test-{os.getpid()}")
        if not Path(root, "cgroup.procs").exists() or not os.access(root, os.W_OK):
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


@pytest.mark.long
def test_out_of_memory(tmp_path, small_cgroup):
    script = f"""
        open("{small_cgroup}/cgroup.procs", "w").write(str(os.getpid()))
        kept = [torch.ones(1 << 24) for _ in range(64)]
    """
    train(tmp_path, STEPS, script, status=-signal.SIGKILL).assert_first("process-died", "out of memory")


WORKER = """
class Samples(Dataset):
    def __len__(self):
        return 2000

    def __getitem__(self, index):
        if index == 20:
            %s
        return x[:4].clone()

kept = []
for batch in DataLoader(Samples(), batch_size=None, num_workers=1):
    update(model, optimizer, batch)
    kept.append(batch)
"""


def test_worker_that_crashes(tmp_path):
    run = train(tmp_path, MODEL, WORKER % "time.sleep(1.5), os.kill(os.getpid(), 11)  # culprit", status=1)
    run.assert_first("process-died", "loader worker", "SIGSEGV")


@pytest.mark.long
def test_worker_that_exits(tmp_path):
    run = train(tmp_path, MODEL, WORKER % "time.sleep(1.5), os._exit(3)  # culprit", status=1)
    run.assert_first("process-died", "loader worker", "exited with status 3")


@pytest.mark.long
@pytest.mark.parametrize("kernel", ["new", "old"])
def test_worker_that_dies_while_the_collector_is_not_looking(tmp_path, kernel):
    """The collector then finds the worker and the rank both gone, and has no sample of the worker."""
    stop = "print('ready', flush=True)\nwhile not os.path.exists('go'):\n    time.sleep(0.01)\n"
    prelude = OLD_KERNEL * (kernel == "old") + PRELUDE
    with Run(tmp_path, STEPS, stop, WORKER % "os.kill(os.getpid(), 11)", prelude=prelude) as run:
        (collector,) = run.wait_for("ready").collectors()
        os.kill(collector, signal.SIGSTOP)
        try:
            (tmp_path / "go").touch()
            # A traceback is no sure sign: PyTorch's handler for SIGCHLD may raise while Python prints it.
            run.process.wait(PATIENCE_S)
        finally:
            os.kill(collector, signal.SIGCONT)
        run.finish(1).assert_first("process-died", "loader worker")


@pytest.mark.long
def test_descriptors_run_out_in_a_worker(tmp_path):
    script = """
        import resource

        class Leaky(list):
            def __getitem__(self, index):
                self.append(open(os.devnull))
                return x[:4].clone()

        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        for batch in DataLoader(Leaky(), sampler=range(1000), batch_size=None, num_workers=1, timeout=5):
            update(model, optimizer, batch)
    """
    train(tmp_path, MODEL, script, status=1).assert_first("process-died", "file descriptors", "limit is 100")


@pytest.mark.long
@pytest.mark.skipif(not can_mount(), reason="needs a mount namespace")
def test_worker_gets_sigbus_on_a_full_shared_memory(tmp_path):
    fill = (
        "import mmap; file = open('/dev/shm/big', 'w+b'); file.truncate(1 << 26); "
        "mmap.mmap(file.fileno(), 0).write(bytes(1 << 26))"
    )
    run = train(tmp_path, MODEL, WORKER % fill, prefix=with_small_shared_memory("4m"), status=1)
    run.assert_first("process-died", "SIGBUS", "/dev/shm", "--shm-size")


@pytest.mark.long
def test_descriptors_run_out(tmp_path):
    script = "files = [open(os.devnull) for _ in range(1000)]  # culprit"
    limit = "import resource\nresource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))\n"
    train(tmp_path, STEPS, limit, script, status=1).assert_first("process-died", "file descriptors", "limit is 100")


def test_exception_is_an_ordinary_ending_with_the_same_traceback(tmp_path):
    script = STEPS + "raise ValueError('no good')"
    run = train(tmp_path, script, status=1).assert_healthy()
    watched = run.stderr
    assert "ended by an uncaught ValueError at train.py:" in watched and "no good" in run.rank["ending"][0]
    assert watched.startswith(train(tmp_path, script, status=1, watched=False).stderr)


@pytest.mark.long
def test_exception_between_the_first_backward_pass_and_its_update(tmp_path):
    run = train(tmp_path, "mlp(8)(torch.ones(8)).sum().backward()\nraise ValueError('no good')", status=1)
    assert "ended by an uncaught ValueError at train.py:" in run.stderr and "nothing is wrong" not in run.stderr


@pytest.mark.long
@pytest.mark.parametrize("steps", ["", STEPS])
def test_name_error_gets_the_swallowed_import(tmp_path, steps):
    script = """
        try:
            from fused_ops import fast_scan
        except ImportError:
            pass
        try:
            import another_missing_one
        except ImportError:
            pass
    """
    run = train(tmp_path, script, steps, "fast_scan()", status=1)
    assert "`import fused_ops` had failed unseen at train.py:" in run.stderr


@pytest.mark.long
def test_a_mistyped_name_gets_no_import(tmp_path):
    run = train(tmp_path, "try:\n    import fused_ops\nexcept ImportError:\n    pass\n", STEPS, "acuracy", status=1)
    assert "uncaught NameError" in run.stderr and "fused_ops" not in run.stderr


@pytest.mark.parametrize("number,said", [(signal.SIGINT, "Ctrl-C"), (signal.SIGTERM, "SIGTERM")])
def test_request_to_end_is_no_death(tmp_path, number, said):
    handler = "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    with Run(tmp_path, handler, STEPS, "print('ready', flush=True)\ntime.sleep(100)") as run:
        run.wait_for("ready")
        # A scheduler signals every process, the collector too.
        for pid in run.processes():
            os.kill(pid, number)
        run.finish(-number).assert_healthy()
    assert f"ended by {said}" in run.stderr


@pytest.mark.long
def test_handler_of_the_job_runs_and_sets_the_status(tmp_path):
    script = (
        "import signal\nsignal.signal(signal.SIGTERM, lambda *_: sys.exit(7))\nos.kill(os.getpid(), 15)\ntime.sleep(9)"
    )
    run = train(tmp_path, STEPS, script, status=7).assert_healthy()
    assert run.rank["ending"] == ["ended with status 7"]


@pytest.mark.long
@pytest.mark.parametrize("ending", ["sys.exit('fatal')", "os._exit(1)"])
def test_a_job_that_fails_is_not_told_that_nothing_is_wrong(tmp_path, ending):
    run = train(tmp_path, STEPS, ending, status=1).assert_healthy()
    assert "no stall before it ended with an error" in run.stderr and "ended with status 1" in run.stderr


def test_a_secret_in_an_exception_stays_out_of_the_trace(tmp_path):
    script = """
        os.environ["TOKEN"] = "from-a-dot-env-file"
        sys.argv.append("--key=" + "k" * 12)
        raise ValueError("refused " + os.environ["TOKEN"] + " and " + sys.argv[1][6:] + " at /some/long/path")
    """
    run = train(tmp_path, STEPS, script, status=1, env={"FOLDER": "/some/long/path"})
    assert run.rank["ending"][0].endswith("refused *** and *** at /some/long/path")
