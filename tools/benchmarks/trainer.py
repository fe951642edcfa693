"""A process of workloads.py under one watcher, which runs steps when it is asked to."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Sequence

HERE = Path(__file__).resolve().parent
PATIENCE_S = 900


class Trainer:
    def __init__(self, watcher: str, build: Path, prefix: Sequence[str] = (), on_gpu: bool = False) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.runs = Path(self.folder.name, "runs")
        address = f"{self.folder.name}/socket"
        variables = {"BENCHMARK_WATCHER": watcher, "BENCHMARK_SOCKET": address, "PYTHONHASHSEED": "0"}
        variables["OMP_NUM_THREADS"] = "1"
        command = [sys.executable, str(HERE / "workloads.py")]
        if watcher == "TraceML":
            command = ["traceml", "run", command[1]]
        if watcher == "stallwatch":
            variables.update(LD_PRELOAD=str(build / "libstallwatch.so"), STALLWATCH_DIR=str(self.runs))
        if on_gpu:
            variables["FAKE_GPU_BUILD"] = str(build / "tests/fake_gpu")
            command.insert(0, str(HERE.parents[1] / "tests/fake_gpu/run"))
        else:
            variables["CUDA_VISIBLE_DEVICES"] = ""

        self.log = Path(self.folder.name, "log")
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            listener.listen()
            listener.settimeout(PATIENCE_S)
            self.processes = [self._start([*prefix, *command], variables)]
            self.connection = listener.accept()[0]
        self.answers = self.connection.makefile()
        self.pid = int(self.answers.readline())
        if watcher == "py-spy":
            self.processes.append(self._start(["py-spy", "record", "--pid", str(self.pid), "-o", "spy.svg"], {}))

    def _start(self, command: list[str], variables: dict[str, str]) -> subprocess.Popen[bytes]:
        with self.log.open("a") as log:
            environment = {**os.environ, **variables}
            return subprocess.Popen(command, cwd=self.folder.name, env=environment, stdout=log, stderr=log)

    def run(self, workload: str, steps: int) -> float:
        """Returns the seconds that a step took."""
        self.connection.sendall(f"{workload},{steps}\n".encode())
        answer = self.answers.readline()
        if not answer or any(process.poll() is not None for process in self.processes):
            sys.exit(f"{workload} or its watcher failed:\n{self.log.read_text()}")
        return float(answer)

    def finish(self) -> None:
        self.connection.shutdown(socket.SHUT_RDWR)
        for process in self.processes:
            process.wait(PATIENCE_S)
