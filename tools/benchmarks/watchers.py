"""The watchers that overhead.py compares, each with a switch that works from inside the training process."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path
from typing import ContextManager, Iterator

import torch
from hook_switch import HookSwitch
from torch import nn
from wrapper_switch import WrapperSwitch

# This is py-spy's default. After a stop it takes all the samples that it has missed, and it is stopped for half of the
# time, so it is asked for half as many.
PY_SPY_SAMPLES_A_SECOND = 100


def stop_process(pid: int) -> None:
    os.kill(pid, signal.SIGSTOP)
    # This spins, because a core that has slept runs the next block more slowly.
    while Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "T":
        os.sched_yield()


class Watcher:
    """Watches nothing, which shows what the benchmark can resolve. Any watcher is off outside `switched_on`."""

    # The machine's speed drifts within tens of milliseconds, so longer blocks resolve less.
    block_s = 0.01

    def prepare(self) -> None:
        """Is called once the first steps have run."""

    def before_block(self) -> None:
        """Switching cools the processor's caches, so blocks of both kinds must follow the same switch."""
        with self.switched_on():
            pass

    def switched_on(self) -> ContextManager[object]:
        return contextlib.nullcontext()

    def around_step(self, model: nn.Module) -> ContextManager[object]:
        """Is called for each step while the watcher is on."""
        return contextlib.nullcontext()

    def finish(self) -> None:
        """Lets go of any process that is stopped."""


class Stallwatch(Watcher):
    """Switches the hooks, CUDA's wrappers and, if `with_collector` is true, the collector."""

    def __init__(self, with_collector: bool) -> None:
        self.with_collector = with_collector

    def prepare(self) -> None:
        while not (runs := list(Path(os.environ["STALLWATCH_DIR"]).glob("*/trace.swt"))):
            time.sleep(0.05)
        self.collector = int(runs[0].parent.name.rsplit("-", 1)[1])
        self.hooks = HookSwitch(json.loads(Path(os.environ["BENCHMARK_BARE_OFFSETS"]).read_text()))
        self.wrappers = WrapperSwitch()
        self.switch_off()

    def switch_on(self) -> None:
        self.hooks.put_back()
        self.wrappers.put_back()
        if self.with_collector:
            os.kill(self.collector, signal.SIGCONT)

    def switch_off(self) -> None:
        self.hooks.take_out()
        self.wrappers.take_out()
        if self.with_collector:
            stop_process(self.collector)

    @contextlib.contextmanager
    def switched_on(self) -> Iterator[None]:
        self.switch_on()
        yield
        self.switch_off()

    def finish(self) -> None:
        self.switch_on()


class PySpy(Watcher):
    # Stopping py-spy takes milliseconds, in which it samples. Only far longer blocks make that negligible.
    block_s = 0.15

    def before_block(self) -> None:
        """Does not switch, since py-spy would take its overdue samples then, outside any block."""

    def prepare(self) -> None:
        rate = str(PY_SPY_SAMPLES_A_SECOND // 2)
        command = ["py-spy", "record", "--pid", str(os.getpid()), "--rate", rate, "--output", "spy.svg"]
        self.spy = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        assert self.spy.stdout is not None and b"Sampling" in self.spy.stdout.readline()
        self.stop()

    def stop(self) -> None:
        """py-spy stops this process's threads one by one to read them. Were it stopped itself while it held any,
        neither process would ever go on. So another process stops it, and tries again until all of py-spy's threads
        have stopped and none of ours is held."""
        script = f"""
            is_between_samples() {{
              ! grep -qs '^State:.[^T]' /proc/{self.spy.pid}/task/*/status &&
                ! grep -qs '^TracerPid:.[^0]' /proc/{os.getpid()}/task/*/status
            }}
            until kill -STOP {self.spy.pid}; sleep 0.001; is_between_samples; do
              kill -CONT {self.spy.pid}; sleep 0.001
            done"""
        subprocess.run(["sh", "-c", script], check=True)

    @contextlib.contextmanager
    def switched_on(self) -> Iterator[None]:
        self.spy.send_signal(signal.SIGCONT)
        yield
        self.stop()

    def finish(self) -> None:
        self.spy.kill()


class TraceMl(Watcher):
    """Its patches of PyTorch and its sampling thread stay on, so this shows less than its whole cost."""

    def __init__(self) -> None:
        self.traceml = importlib.import_module("traceml_ai")
        self.traceml.init(mode="auto")

    def around_step(self, model: nn.Module) -> ContextManager[object]:
        step: ContextManager[object] = self.traceml.trace_step(model)
        return step


class TorchProfiler(Watcher):
    """The time that it takes to start, and to gather its events afterwards, is not counted."""

    def switched_on(self) -> ContextManager[object]:
        return torch.profiler.profile()


def make_watcher(name: str) -> Watcher:
    if name in ("stallwatch", "its hooks alone"):
        return Stallwatch(with_collector=name == "stallwatch")
    return {"nothing": Watcher, "py-spy": PySpy, "TraceML": TraceMl, "torch.profiler": TorchProfiler}[name]()
