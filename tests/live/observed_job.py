"""A running job whose raw records a test can wait for.

Raw records are what the collector saw, before it made anything of them. The replay tier begins with those, so the
tests that use this module check only that each sign of a job gets that far. The job stays in one state until the
record has come, so the pace of the machine cannot change the outcome.
"""

from __future__ import annotations

import time
from pathlib import Path

from google.protobuf.message import DecodeError
from harmless import DEFINITIONS, await_pause
from harness import Run, wait_until
from trace_file import chunk_class


class ObservedJob(Run):
    """Its script follows harmless.py's definitions, which give it `epoch`, `pause` and `rest`."""

    def __init__(self, folder: Path, *parts: str, env=None, **options):
        super().__init__(folder, DEFINITIONS, *parts, env={"STALLWATCH_RAW_DIR": folder, **(env or {})}, **options)

    def records(self, kind: str) -> list:
        """Returns the records so far that have the field `kind` of records.proto's `Record`."""

        def read():
            try:
                return [chunk_class().FromString(b"".join(file.read_bytes() for file in self.folder.glob("*.raw")))]
            except DecodeError:  # The collector is in the middle of a write.
                return []

        (chunk,) = wait_until(read, "whole records")
        return [record for record in chunk.records if record.HasField(kind)]

    def await_record(self, kind: str, condition=lambda _: True, after_ns=0):
        """Returns the body of the first such record that meets the condition."""

        def find():
            has_ended = any(self.folder.glob("*.raw")) and not self.collectors()
            bodies = [getattr(record, kind) for record in self.records(kind) if record.time_ns > after_ns]
            found = [body for body in bodies if condition(body)]
            assert found or not has_ended, f"no such {kind} among {bodies[-3:]}\n{self.stderr}"
            return found

        return wait_until(find, f"a record of the kind {kind}")[0]

    def await_pulse_in(self, stage: str, condition):
        """Waits for a pulse that meets the condition while the job is in `rest(stage)`, and then lets the job go on."""
        marker = await_pause(self, stage)
        pulse = self.await_record("pulse", condition, after_ns=time.monotonic_ns())
        marker.unlink()
        return pulse

    def frames(self, stack_id: int) -> list:
        """The frames of a stack, innermost first. Each stack's record adds to one list of frames."""
        known = []
        for record in self.records("stack"):
            known += record.stack.frames
            if record.stack.id == stack_id:
                return [known[index] for index in record.stack.frame_indexes]
        return []

    def lines(self, stack_id: int) -> list[str]:
        """The text of the script's own lines in a stack, innermost first."""
        source = (self.folder / "train.py").read_text().splitlines()
        return [source[frame.line - 1].strip() for frame in self.frames(stack_id) if frame.file.endswith(b"train.py")]
