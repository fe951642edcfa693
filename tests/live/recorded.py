"""Asks a job's trace for records, while the job runs or after it has ended.

What is sampled may take any time to appear on a busy machine. So a job repeats its work for as long as its `wanted`
loop goes on, and the test ends that loop once the trace holds what it waits for.
"""

from __future__ import annotations

import struct
from pathlib import Path

from harness import Run, wait_until
from trace_file import records

# For scripts. `step` updates by hand, because importing an optimizer takes seconds.
SMALL_JOB = """
model, x = mlp(16), torch.randn(8, 16)

def step(batch=x):
    model.zero_grad()
    model(batch).square().mean().backward()

def wanted(stage):
    while not os.path.exists(f"enough of {stage}"):
        time.sleep(0.01)
        yield
"""


class Recorded:
    def __init__(self, run: Run):
        self.records = records(run)
        self.frames, self.stacks = [], {0: []}
        for stack in self.all("stack"):
            self.frames += stack.frames
            self.stacks[stack.id] = [self.frames[index] for index in stack.frame_indexes]

    def all(self, kind: str) -> list:
        return [getattr(record, kind) for record in self.records if record.HasField(kind)]

    @property
    def steps(self) -> list:
        return [step for step in self.all("step") if not step.unfinished]

    def line(self, stack: int) -> str:
        """Returns the text of the stack's innermost line in the script, or an empty string if it has none."""
        own = [frame for frame in self.stacks[stack] if Path(frame.file.decode()).name == "train.py"]
        return own[0].source.decode().strip() if own else ""


def wait_for_records(run: Run, stage: str, find):
    """Waits until `find` returns something for the trace, ends the script's `wanted(stage)`, and returns that."""

    def look():
        assert run.process.poll() is None, run.stderr
        if not any(run.runs.glob("*/trace.swt")):
            return None
        try:
            recorded = Recorded(run)
        except (AssertionError, struct.error):  # the last chunk is half written
            return None
        return find(recorded)

    found = wait_until(look, f"the records of {stage}")
    (run.folder / f"enough of {stage}").touch()
    return found


def enum_name(message, field: str) -> str:
    return message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(message, field)].name


def enum_number(message, enum: str, name: str) -> int:
    return message.DESCRIPTOR.file.pool.FindEnumTypeByName(f"stallwatch.pb.{enum}").values_by_name[name].number


def phase_ns(step, phase: str) -> int:
    return step.phase_ns[enum_number(step, "Phase", phase)]


def total(step, counter: str) -> int:
    """Sums a counter such as `COUNTER_LARGE_GRAPHS` over the step's phases."""
    return sum(count.value for count in step.counts if count.counter == enum_number(step, "Counter", counter))
