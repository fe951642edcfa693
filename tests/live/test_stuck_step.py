"""What stallwatch does to a real job that hangs: `--kill-stuck` and `stallwatch stacks`.

Whether a job is stuck is judged in tests/replay/stuck-step.
"""

import re
import signal

import pytest
from harmless import DEFINITIONS
from harness import Run, stallwatch, train, wait_until

ARMED = {"STALLWATCH_STUCK_AFTER": 2, "STALLWATCH_KILL_STUCK": 3}


@pytest.mark.parametrize("handler,status", [("SIG_DFL", -signal.SIGTERM), ("SIG_IGN", -signal.SIGKILL)])
def test_kill_stuck_ends_the_job_and_its_worker_after_its_report(tmp_path, handler, status):
    script = f"""
        import signal
        signal.signal(signal.SIGTERM, signal.{handler})
        epoch()
        if os.fork() == 0:
            signal.pause()
        time.sleep(1000)  # culprit
    """
    with Run(tmp_path, DEFINITIONS, script, env=ARMED) as run:
        run.finish(status)
        wait_until(lambda: not run.processes(), "the worker to end")
    run.assert_first("stuck-step")
    assert "ended by stallwatch" in run.stderr and "process-died" not in run.alerts


@pytest.mark.parametrize("own_group", [False, True])
def test_kill_stuck_ends_the_trial_that_hangs_and_spares_those_that_train_or_are_idle(tmp_path, own_group):
    """The idle worker falls silent before the trial that hangs begins, and so has been silent for longer."""
    script = f"""
        import multiprocessing
        fork = multiprocessing.get_context("fork")

        def trial(then=os.getpid):
            if {own_group} and not torch.distributed.is_initialized():
                torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
            epoch()
            return then()

        def hang():
            time.sleep(1000)  # culprit

        pool = fork.Pool(1)
        idle_pid = pool.apply(trial)
        healthy = fork.Process(target=trial, args=[lambda: pause("training")])
        healthy.start()
        while not os.path.exists("training"):
            time.sleep(0.05)
        hung = fork.Process(target=trial, args=[hang])
        hung.start()
        hung.join()
        os.remove("training")
        healthy.join()
        print(hung.exitcode, healthy.exitcode, pool.apply(trial) == idle_pid)
    """
    run = train(tmp_path, DEFINITIONS, script, env=ARMED)
    assert len(run.assert_first("stuck-step")["ranks"]) == 1
    assert run.stdout == f"{-signal.SIGTERM} 0 True\n"


def test_a_program_that_never_trains_leaves_no_word_and_no_run(tmp_path):
    run = train(tmp_path, "time.sleep(5)", env={"STALLWATCH_STUCK_AFTER": 1, "STALLWATCH_KILL_STUCK": 1})
    assert run.stderr == ""
    assert not run.runs.exists()


def stacks_with(run: Run, *patterns: str) -> str:
    """Asks for the job's stacks until they match each pattern."""

    def ask():
        stacks = stallwatch("stacks", run.runs, check=False).stdout
        return all(re.search(pattern, stacks) for pattern in patterns) and stacks

    return wait_until(ask, f"stacks with {patterns}")


def test_stacks_shows_a_polling_thread_at_one_moment(tmp_path):
    """The thread's Python line and its native frames are read one after the other, and must agree."""
    script = """
        epoch()
        print("ready", flush=True)
        while True:
            sum(range(5000))
            time.sleep(0.0002)
    """
    with Run(tmp_path, DEFINITIONS, script) as run:
        run.wait_for("ready")
        asleep = [stacks_with(run, "nanosleep") for _ in range(15)]
    assert [stacks for stacks in asleep if "time.sleep(" not in stacks] == []


def test_stacks_groups_equal_stacks(tmp_path):
    script = """
        import threading
        def idle():
            os.read(reader, 1)
        reader, writer = os.pipe()
        epoch()
        threads = [threading.Thread(target=idle, daemon=True) for _ in range(3)]
        for thread in threads:
            thread.start()
        time.sleep(1000)
    """
    with Run(tmp_path, DEFINITIONS, script) as run:
        stacks = stacks_with(run, "step 11", r"time.sleep\(1000\)", r"(rank 0 thread \d+[,:] ?){3}")
    assert stacks.count("idle (train.py:") == 1
    assert "[native]" in stacks
    assert "has ended, or is no longer watched" in stallwatch("stacks", run.runs, check=False).stderr
