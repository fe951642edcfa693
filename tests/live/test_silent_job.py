"""The collector sees each sign by which it tells an idle job from a stuck one.

The verdicts that rest on these signs are in tests/replay/stuck-step.
"""

import os
import signal
import subprocess
import time

import pytest
from harmless import await_collector, await_pause
from observed_job import ObservedJob


def test_a_listening_socket_counts_only_if_the_job_itself_serves_on_it(tmp_path):
    script = """
        import socket, subprocess
        epoch()
        with socket.create_server(("127.0.0.1", 0)):
            rest("port")
            service = socket.create_server(("127.0.0.1", 0))
            subprocess.Popen(["sleep", "1000"], pass_fds=[service.fileno()])
            service.close()
            torch.multiprocessing.SimpleQueue().put(torch.ones(1))  # which listens on a Unix socket
        rest("services")
        with socket.create_server("socket", family=socket.AF_UNIX):
            rest("unix")
    """
    with ObservedJob(tmp_path, script) as job:
        job.await_pulse_in("port", lambda pulse: pulse.listens)
        job.await_pulse_in("services", lambda pulse: not pulse.listens)
        job.await_pulse_in("unix", lambda pulse: pulse.listens)


def test_whether_the_parent_of_a_trial_waits_for_good(tmp_path):
    script = """
        import multiprocessing
        fork = multiprocessing.get_context("fork")
        receiver, sender = fork.Pipe()

        def work():
            epoch()
            rest("blocked")
            sender.send(None)
            time.sleep(1000)

        worker = fork.Process(target=work)
        worker.start()
        receiver.recv()
        open("timeout", "w").close()
        worker.join(1000)
    """
    with ObservedJob(tmp_path, script) as job:
        job.await_pulse_in("blocked", lambda pulse: pulse.parent_waits)
        await_pause(job, "timeout")
        # The first pulse after the parent has woken says that it does not wait, whatever the parent does next.
        job.await_record("pulse", after_ns=time.monotonic_ns())
        pulse = job.await_pulse_in("timeout", lambda pulse: pulse.HasField("parent_waits"))
        assert not pulse.parent_waits


def test_a_busy_child_an_ended_trainer_and_an_ended_script(tmp_path):
    script = """
        import threading
        def in_thread(work, *arguments):
            thread = threading.Thread(target=work, args=arguments)
            thread.start()
            return thread

        epoch()
        rest("alone")
        if os.fork() == 0:
            pause("child trains")
            os._exit(0)
        os.wait()
        in_thread(pause, "thread trains").join()
        rest("trainer has ended")
        in_thread(rest, "script has ended")
    """
    with ObservedJob(tmp_path, script) as job:
        alone = job.await_pulse_in("alone", lambda pulse: pulse.HasField("parent_waits"))
        assert (alone.has_busy_child_rank, alone.trainer_has_ended, alone.script_has_ended) == (False, False, False)
        job.await_pulse_in("child trains", lambda pulse: pulse.has_busy_child_rank)
        job.await_pulse_in(
            "thread trains", lambda pulse: any(frame.function == b"pause" for frame in job.frames(pulse.stack))
        )
        job.await_pulse_in("trainer has ended", lambda pulse: pulse.trainer_has_ended and not pulse.script_has_ended)
        job.await_pulse_in("script has ended", lambda pulse: pulse.script_has_ended)


def test_what_the_stepping_thread_and_its_children_do_in_a_silence(tmp_path):
    script = """
        import fcntl, socket, subprocess
        listener = socket.create_server(("127.0.0.1", 0))
        epoch()

        socket.create_connection(listener.getsockname()).close()
        with open("log", "wb", buffering=0) as log:  # The file gets the descriptor of that connection.
            rest("file", lambda: (log.seek(0), log.write(bytes(1 << 16))))
        listener.accept()[0].close()

        def write_to_short_connection():
            with socket.create_connection(listener.getsockname()) as connection, listener.accept()[0]:
                os.write(connection.fileno(), bytes(3000))
        rest("short connections", write_to_short_connection)
        rest("nothing sent")

        reader = ["sh", "-c", "while sleep 0.2; do head -c 4096; done >/dev/null"]
        child = subprocess.Popen(reader, stdin=subprocess.PIPE, bufsize=0)
        fcntl.fcntl(child.stdin, fcntl.F_SETPIPE_SZ, 4096)
        rest("pipe", lambda: child.stdin.write(bytes(4096)))
        child.kill()

        ours, theirs = socket.socketpair()
        rest("download", lambda: (theirs.send(bytes(5000)), ours.recv(5000)))

        subprocess.Popen(["sh", "-c", "while :; do :; done"])
        time.sleep(1000)
    """
    with ObservedJob(tmp_path, script) as job:
        job.await_pulse_in("file", lambda pulse: pulse.io_bytes >= 1 << 16 and pulse.sent_bytes == 0)
        job.await_pulse_in("short connections", lambda pulse: pulse.sent_bytes >= 3000)
        job.await_pulse_in("nothing sent", lambda pulse: pulse.sent_bytes == 0)
        job.await_pulse_in("pipe", lambda pulse: pulse.sent_bytes >= 4096)
        job.await_pulse_in("download", lambda pulse: pulse.own_input_bytes >= 5000)

        # Once a whole pulse has found the job asleep, any processor time is its child's.
        job.await_record("pulse", lambda pulse: job.lines(pulse.stack) == ["time.sleep(1000)"])
        job.await_record("pulse", after_ns=time.monotonic_ns())
        job.await_record("pulse", lambda pulse: pulse.cpu_ns > 0, after_ns=time.monotonic_ns())


def test_the_kernel_tells_a_loggers_traffic_from_an_upload_and_a_download(tmp_path):
    script = """
        import socket, threading
        listener = socket.create_server(("127.0.0.1", 0))

        def start_sending():
            connection = socket.create_connection(listener.getsockname())
            connection.sendall(bytes(100))
            def send():
                while True:
                    connection.sendall(bytes(10))
                    time.sleep(0.05)
            threading.Thread(target=send, daemon=True).start()

        start_sending()
        pause("training")
        rest("logging")
        start_sending()
        rest("uploading")
        accepted = [listener.accept(), listener.accept()]
        rest("downloading")
    """
    with ObservedJob(tmp_path, script) as job:
        # Only a pulse of a silent job says whether its parent waits.
        job.await_pulse_in("training", lambda pulse: pulse.other_output_bytes and not pulse.HasField("parent_waits"))
        logging = job.await_pulse_in("logging", lambda pulse: pulse.background_bytes > 0)
        assert logging.sent_bytes == 0
        job.await_pulse_in("uploading", lambda pulse: pulse.sent_bytes > 0 and pulse.downloaded_bytes == 0)
        job.await_pulse_in("downloading", lambda pulse: pulse.downloaded_bytes > 0)


@pytest.mark.versions
def test_where_a_coroutine_that_trained_is_suspended(tmp_path):
    script = """
        import asyncio

        async def fit():
            open("training", "w").close()
            while os.path.exists("training"):
                model(x).sum().backward()
                await asyncio.sleep(0.01)
            await asyncio.sleep(1000)

        async def serve():
            await fit()

        asyncio.run(serve())
    """
    with ObservedJob(tmp_path, script) as job:
        job.await_pulse_in("training", lambda _: job.records("module_call"))
        job.await_record(
            "pulse", lambda pulse: job.lines(pulse.coroutine_stack) == ["await asyncio.sleep(1000)", "await fit()"]
        )


def test_where_a_worker_builds_trains_and_waits_and_the_loops_around_those_lines(tmp_path):
    script = """
        while True:
            model = nn.Linear(16, 16)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            for _ in range(5):
                update(model, optimizer, x)
            rest("between tasks")
    """
    with ObservedJob(tmp_path, script) as job:
        made = job.await_record("construction", lambda construction: construction.optimizer != 0)
        trained = job.await_record("module_call")
        waits = job.await_record("pulse", lambda pulse: 'rest("between tasks")' in job.lines(pulse.stack))
        source = (tmp_path / "train.py").read_text().splitlines()
        outer, inner = source.index("while True:") + 1, source.index("    for _ in range(5):") + 1
        frames = [job.frames(record.stack)[-1] for record in (made, trained, waits)]
    assert [(frame.source, list(frame.loops), frame.in_endless_loop) for frame in frames] == [
        (b"optimizer = torch.optim.SGD(model.parameters(), lr=0.01)", [outer], True),
        (b"update(model, optimizer, x)", [inner, outer], True),
        (b'rest("between tasks")', [outer], True),
    ]


def test_a_prompt_a_suspension_and_a_freeze(tmp_path):
    script = """
        epoch()
        rest("awake")
        input()
        rest("answered")
        os.read(0, 1)
        time.sleep(1000)
    """
    with ObservedJob(tmp_path, script, stdin=subprocess.PIPE, bufsize=0) as job:
        awake = job.await_pulse_in("awake", lambda pulse: 'rest("awake")' in job.lines(pulse.stack))
        assert (awake.reads_stdin, awake.suspended) == (False, False)
        job.await_record("pulse", lambda pulse: pulse.reads_stdin and job.lines(pulse.stack) == ["input()"])
        job.process.stdin.write(b"\n")
        job.await_pulse_in("answered", lambda pulse: not pulse.reads_stdin)
        job.await_record("pulse", lambda pulse: pulse.reads_stdin and job.lines(pulse.stack) == ["os.read(0, 1)"])

        job.process.send_signal(signal.SIGSTOP)
        job.await_record("pulse", lambda pulse: pulse.suspended)

        collector = await_collector(job)
        os.kill(collector, signal.SIGSTOP)
        try:
            time.sleep(4)  # Ten times the shortest freeze.
        finally:
            os.kill(collector, signal.SIGCONT)
        job.await_record("freeze")
        job.await_record("pulse", lambda pulse: pulse.frozen_ns > 0)


def test_a_snapshot_of_a_thread_that_holds_the_gil_and_writes_to_a_full_pipe(tmp_path):
    script = """
        import ctypes
        epoch()
        reader, writer = os.pipe()
        ctypes.PyDLL(None).write(writer, bytes(1 << 20), 1 << 20)
    """
    with ObservedJob(tmp_path, script, env={"STALLWATCH_STUCK_AFTER": 2}) as job:
        (thread,) = job.await_record("snapshot", lambda snapshot: snapshot.threads[0].writes).threads
        assert job.lines(thread.stack) == ["ctypes.PyDLL(None).write(writer, bytes(1 << 20), 1 << 20)"]
    assert (thread.pid, thread.is_main) == (job.process.pid, True)
    assert thread.waits_for.startswith(b"pipe:") and b"write" in thread.native_frames[0]
