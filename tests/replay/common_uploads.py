"""A slow server, and ways to send to it. Recordings name lines of this file, so add to its end."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time


def in_thread(work, *arguments, daemon=True):
    thread = threading.Thread(target=work, args=arguments, daemon=daemon)
    thread.start()
    return thread


def serve():
    """Prints its port, and takes 80 KB/s from each connection until its stdin is closed."""

    def receive(connection):
        with connection, contextlib.suppress(OSError):
            while connection.recv(4000):
                time.sleep(0.05)

    def accept():
        while True:
            in_thread(receive, listener.accept()[0])

    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    in_thread(accept)
    print(listener.getsockname()[1], flush=True)
    sys.stdin.read()


def start_server():
    """Returns the server's address. The server ends with the job, but is no descendant, whose work would count."""
    reader, _kept_open = os.pipe()
    command = ["setsid", "--fork", sys.executable, "-c", "import common_uploads; common_uploads.serve()"]
    with subprocess.Popen(command, stdin=reader, stdout=subprocess.PIPE, cwd=os.path.dirname(__file__)) as starter:
        return "127.0.0.1", int(starter.stdout.readline())


def upload(server, chunks=1, pause=0):
    """Sends 500 KB, which the server needs six seconds for, and waits until the server has it all."""
    with socket.create_connection(server) as connection:
        for _ in range(chunks):
            connection.sendall(bytes(500_000 // chunks))
            time.sleep(pause)
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1)


def send_metrics(server):
    connection = socket.create_connection(server)
    while True:
        connection.sendall(bytes(3000))
        time.sleep(0.1)
