"""A slow upload is progress. What a logger sends while the job hangs is not."""

import contextlib
import socket
import threading
import time

import pytest
from harness import Run, train
from idle_job import ARMED, TRIAL, assert_no_error

SENDING = """
import atexit, fcntl, socket, subprocess, threading

def connect():
    return socket.create_connection(("127.0.0.1", int(os.environ["PORT"])))

def upload(chunks=1, pause=0):
    with connect() as connection:
        for _ in range(chunks):
            connection.sendall(bytes(500_000 // chunks)), time.sleep(pause)
        connection.shutdown(socket.SHUT_WR)
        print("uploaded", connection.recv(1))

def upload_in_parts():
    "It writes as a TLS library does, and no connection lasts long enough to be seen twice."
    for _ in range(100):
        with connect() as connection:
            os.write(connection.fileno(), bytes(3000))
        time.sleep(0.06)
    print("uploaded", b"")

def upload_through_pipe():
    reader = "import os, time; [time.sleep(0.05) for _ in iter(lambda: os.read(0, 4096), b'')]"
    with subprocess.Popen([sys.executable, "-c", reader], stdin=subprocess.PIPE, bufsize=0) as child:
        fcntl.fcntl(child.stdin, fcntl.F_SETPIPE_SZ, 4096)
        for _ in range(120):
            child.stdin.write(bytes(4096))
    print("uploaded", b"")

def in_thread(work, *arguments, daemon=True):
    thread = threading.Thread(target=work, args=arguments, daemon=daemon)
    thread.start()
    return thread

def send_metrics():
    connection = connect()
    while True:
        connection.sendall(bytes(3000)), time.sleep(0.1)
"""


@pytest.fixture
def port():
    """Of a server that takes 80 KB/s from each connection."""

    def receive(connection):
        with connection, contextlib.suppress(OSError):
            while connection.recv(4000):
                time.sleep(0.05)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=receive, args=[listener.accept()[0]], daemon=True).start()

    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


UPLOADS = {
    "in many short connections": "trial(0.5), upload_in_parts()",
    "through a pipe": "trial(0.5), upload_through_pipe()",
    "at exit, taken over by the kernel": "trial(0.5), atexit.register(upload)",
    "taken over by the kernel": "trial(0.5), upload()",
    "by another thread, beside a logger": "in_thread(send_metrics), trial(2), in_thread(upload).join()",
    "paced by a thread that outlives the script": "trial(0.5), in_thread(upload, 250, 0.03, daemon=False)",
    "by a thread that began during training": "atexit.register(in_thread(upload, 200, 0.04).join), trial(2)",
}


@pytest.mark.parametrize("name", UPLOADS)
def test_a_slow_upload(tmp_path, port, name):
    run = train(tmp_path, TRIAL, SENDING, UPLOADS[name], env={**ARMED, "PORT": port})
    assert_no_error(run)
    assert run.stdout == "uploaded b''\n"


HANGS = {
    "in a data set": """
        in_thread(send_metrics), trial(0.5)
        next(iter(DataLoader([0], collate_fn=lambda _: hang())))
    """,
    "between steps": """
        in_thread(send_metrics), trial(2), hang()
    """,
    "in forward, with a logger that only begins then": """
        layer = nn.Identity()
        layer.register_forward_hook(lambda *_: hang())
        trial(0.5), in_thread(send_metrics), layer(0)
    """,
    "between steps, with the logger in a process of its own": """
        if os.fork() == 0:
            send_metrics()
        trial(3), hang()
    """,
    "in a loop that polls, and logs to a file in the place of an old connection": """
        trial(0.5), connect().close()
        with open("log", "wb", buffering=0) as log:
            while True:
                log.write(bytes(300)), time.sleep(0.01)
    """,
    "at exit, waiting for a thread that writes a log": """
        def monitor():
            with open("log", "wb", buffering=0) as log:
                while True:
                    log.write(bytes(200)), time.sleep(0.1)
        in_thread(monitor, daemon=False), trial(2)
    """,
}


@pytest.mark.parametrize("name", HANGS)
def test_a_hang_while_a_logger_sends(tmp_path, port, name):
    with Run(tmp_path, TRIAL, SENDING, HANGS[name], env={"STALLWATCH_STUCK_AFTER": 2, "PORT": port}) as run:
        run.wait_for("error[stuck-step]")
    assert [finding["id"] for finding in run.warnings[:1]] == ["stuck-step"]
