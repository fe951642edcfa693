"""Most of these lower the threshold, which the rule's other parts do not depend on."""

import signal
import subprocess
import time

import pytest
from harness import MODEL, Run, stallwatch, train

QUICK = {"STALLWATCH_STUCK_AFTER": 2}
STEPS = MODEL + "for _ in range(5):\n    update(model, optimizer, x)\n"


def hang(folder, *parts, env=QUICK, **options):
    with Run(folder, *parts, env=env, **options) as run:
        run.wait_for("error[stuck-step]")
    return run


def test_lock_inherited_by_a_forked_worker_with_the_default_threshold(tmp_path):
    run = hang(
        tmp_path,
        MODEL,
        """
        import threading
        lock = threading.Lock()

        class Samples(Dataset):
            def __len__(self):
                return 100

            def __getitem__(self, index):
                if index == 20:
                    lock.acquire()  # culprit
                return x

        with lock:
            batches = iter(DataLoader(Samples(), batch_size=None, num_workers=2, multiprocessing_context="fork"))
        for batch in batches:
            update(model, optimizer, batch)
        """,
        env={},
    )
    run.assert_first("stuck-step", "in data", "forked", "native frames")
    assert run.rank["steps"] == 20
    assert len(run.warnings) == 1, "the kill that ended it is no finding of its own"


HANGS = {
    "the GIL is held in C": ("import ctypes\nctypes.PyDLL(None).pause()  # culprit", "training thread"),
    "a full pipe": ("reader, writer = os.pipe()\nos.write(writer, bytes(1 << 20))  # culprit", "full pipe"),
    "a child that fills its pipe": (
        "import subprocess\nsubprocess.Popen(['yes'], stdout=subprocess.PIPE).wait()  # culprit",
        "communicate()",
    ),
    "a loop that polls": ("while not os.path.exists('never'):\n    time.sleep(0.05)  # culprit", "sleeps"),
}


@pytest.mark.parametrize("name", HANGS)
def test_hang(tmp_path, name):
    script, mention = HANGS[name]
    hang(tmp_path, STEPS, script).assert_first("stuck-step", mention)


HANGS_BEFORE_TRAINING = {
    "a stale build lock": (
        "from torch.utils.file_baton import FileBaton\nopen('lock', 'w').close()\nFileBaton('lock').wait()  # culprit",
        "stale lock",
    ),
    "a rendezvous": (
        "import torch.distributed as d\nd.init_process_group('gloo', 'file://' + os.path.abspath('s'), "
        "rank=0, world_size=2)  # culprit",
        "WORLD_SIZE",
    ),
}


@pytest.mark.long
@pytest.mark.parametrize("name", HANGS_BEFORE_TRAINING)
def test_hang_before_training(tmp_path, name):
    script, mention = HANGS_BEFORE_TRAINING[name]
    hang(tmp_path, script).assert_first("stuck-step", mention)


PAUSES = {
    "a download": """
        import socket, threading
        ours, theirs = socket.socketpair()
        def serve():
            for _ in range(50):
                time.sleep(0.1)
                theirs.send(bytes(2000))
            theirs.close()
        threading.Thread(target=serve).start()
        while ours.recv(1 << 16):
            pass
    """,
    "a child that computes": """
        import subprocess
        subprocess.run(["timeout", "5", "sh", "-c", "while :; do :; done"])
    """,
    "a checkpoint to a slow disk": """
        with open("checkpoint", "wb", buffering=0) as file:
            for _ in range(50):
                file.write(bytes(1 << 16)), time.sleep(0.1)
    """,
}


@pytest.mark.parametrize("name", PAUSES)
def test_pause_that_advances_is_not_stuck(tmp_path, name):
    train(tmp_path, STEPS, PAUSES[name], env=QUICK).assert_healthy()


@pytest.mark.long
def test_silence_that_computes_gets_a_note(tmp_path):
    with Run(tmp_path, STEPS, "while not os.path.exists('go'): sum(range(10**7))", env=QUICK) as run:
        run.wait_for("still working on")
        (tmp_path / "go").touch()
        run.finish().assert_healthy()


@pytest.mark.long
def test_program_that_never_trains_may_idle(tmp_path):
    run = train(tmp_path, "time.sleep(5)", env={"STALLWATCH_STUCK_AFTER": 1})
    assert run.stderr == ""
    assert not run.runs.exists()


@pytest.mark.long
@pytest.mark.parametrize("prompt", ["breakpoint()", "input()"])
def test_prompt_is_neither_stuck_nor_a_slow_step(tmp_path, prompt):
    script = f"print('asking', flush=True)\n{prompt}\n"
    with Run(tmp_path, STEPS, script, STEPS.replace(MODEL, ""), env=QUICK, stdin=subprocess.PIPE) as run:
        run.wait_for("asking")
        time.sleep(4)
        run.process.communicate(b"continue\n")
        run.finish().assert_healthy()


@pytest.mark.long
def test_suspended_job_is_neither_stuck_nor_a_slow_step(tmp_path):
    script = "print('stopping', flush=True)\nos.kill(os.getpid(), 19)\n"
    with Run(tmp_path, STEPS, script, STEPS.replace(MODEL, ""), env=QUICK) as run:
        run.wait_for("stopping")
        time.sleep(4)
        run.process.send_signal(signal.SIGCONT)
        run.finish().assert_healthy()


@pytest.mark.long
def test_hang_that_ends_is_said_to_and_is_not_also_a_slow_step(tmp_path):
    script = (
        "while not os.path.exists('go'):\n    time.sleep(0.2)\nfor _ in running(2):\n    update(model, optimizer, x)\n"
    )
    with Run(tmp_path, STEPS, script, env=QUICK) as run:
        run.wait_for("error[stuck-step]")
        (tmp_path / "go").touch()
        run.finish()
    assert "stuck-step has ended" in run.stderr
    assert [(finding["id"], finding["open"]) for finding in run.warnings] == [("stuck-step", False)]


@pytest.mark.long
@pytest.mark.parametrize("handler,status", [("SIG_DFL", -signal.SIGTERM), ("SIG_IGN", -signal.SIGKILL)])
def test_kill_stuck_ends_the_job_after_its_report(tmp_path, handler, status):
    script = f"import signal\nsignal.signal(signal.SIGTERM, signal.{handler})\ntime.sleep(1000)  # culprit"
    run = train(tmp_path, STEPS, script, env={**QUICK, "STALLWATCH_KILL_STUCK": 3}, status=status)
    run.assert_first("stuck-step")
    assert "ended by stallwatch" in run.stderr


@pytest.mark.long
def test_a_polling_thread_is_shown_at_one_moment(tmp_path):
    script = """
        print("ready", flush=True)
        while True:
            sum(range(5000))
            time.sleep(0.0002)
    """
    with Run(tmp_path, STEPS, script) as run:
        run.wait_for("ready")
        shown = [stallwatch("stacks", run.runs).stdout for _ in range(40)]
    asleep = [stacks for stacks in shown if "nanosleep" in stacks]
    assert asleep
    assert [stacks for stacks in asleep if "time.sleep(" not in stacks] == []


def test_stacks_command_groups_equal_stacks(tmp_path):
    script = """
        import threading
        def idle():
            threading.Event().wait()
        for _ in range(3):
            threading.Thread(target=idle, daemon=True).start()
        print("ready", flush=True)
        time.sleep(1000)
    """
    with Run(tmp_path, STEPS, script) as run:
        run.wait_for("ready")
        time.sleep(1)
        stacks = stallwatch("stacks", run.runs).stdout
    assert "step 6" in stacks and "time.sleep(1000)" in stacks
    assert stacks.count("idle (train.py:") == 1
    assert "[native]" in stacks
    assert "has ended, or is no longer watched" in stallwatch("stacks", run.runs, check=False).stderr
