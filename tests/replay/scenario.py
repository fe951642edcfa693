"""A scenario: a script, the raw records of one real run of it, and the whole text expected from those.

The three files lie side by side, as NAME.py, NAME.xz and NAME.txt, in the folder of the finding that the script
raises or only nearly does. docs/testing.md says how to write one.
"""

from __future__ import annotations

import ast
import hashlib
import json
import lzma
import re
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness import ALERT, BUILD, PATIENCE_S, clean_environment, stallwatch
from packing import pack, unpack

FOLDER = Path(__file__).parent
# Every script can import these.
SHARED_CODE = sorted(FOLDER.glob("common*.py"))
DIGEST_BYTES = hashlib.sha256().digest_size
CLAIM = re.compile(r"^# (Expect|Gain|Mentions|Never mentions): (.*)\n", re.M)
SERVER_ALERT = re.compile(r"^stallwatch: \S+: (?:warning|error)\[([a-z-]+)\]", re.M)


@dataclass
class Replay:
    stderr: str  # what the collector printed while the job ran
    folder: Path  # of the run, with its trace

    def report(self, *options: str) -> str:
        return stallwatch("report", *options, ".", cwd=self.folder, env={"TZ": "UTC"}).stdout

    @property
    def text(self) -> str:
        return f"{self.stderr}\n$ stallwatch report\n{self.report()}"

    @property
    def findings(self) -> list[dict]:
        return json.loads(self.report("--json"))["findings"]

    @property
    def alerts(self) -> list[str]:
        return ALERT.findall(self.stderr)


@dataclass
class ServerReplay:
    """A server writes no trace, so its text is only its log."""

    text: str
    findings: list[dict]

    @property
    def alerts(self) -> list[str]:
        return SERVER_ALERT.findall(self.text)


@dataclass
class Scenario:
    script: Path

    @property
    def name(self) -> str:
        return f"{self.script.parent.name}/{self.script.stem}"

    @property
    def recording(self) -> Path:
        return self.script.with_suffix(".xz")

    @property
    def expected_text(self) -> Path:
        return self.script.with_suffix(".txt")

    @cached_property
    def code(self) -> str:
        """The script without the claims at its end, which can change without a new recording."""
        return CLAIM.sub("", self.script.read_text()).rstrip() + "\n"

    @cached_property
    def setup(self) -> dict:
        """The script's `SETUP`, which says how it is run."""
        for node in ast.parse(self.code).body:
            if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") == "SETUP":
                return ast.literal_eval(node.value)
        return {}

    @property
    def is_of_server(self) -> bool:
        """Whether the script runs as one rank on each of two hosts, and the recording is what their server received."""
        return self.setup.get("server", False)

    def claims(self, kind: str) -> list[str]:
        return [text for each, text in CLAIM.findall(self.script.read_text()) if each == kind]

    @property
    def expected_findings(self) -> list[str]:
        """Such as `warning[gc-pause]`, in the report's order."""
        (claim,) = self.claims("Expect")
        return [] if claim == "nothing" else claim.split(", ")

    @property
    def culprit_lines(self) -> list[int]:
        return [number for number, line in enumerate(self.code.splitlines(), 1) if line.endswith("# culprit")]

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(self.code.encode()).digest()

    def save_recording(self, raw: bytes):
        self.recording.write_bytes(lzma.compress(self.digest + (raw if self.is_of_server else pack(raw)), preset=9))

    def load_recording(self) -> bytes:
        content = lzma.decompress(self.recording.read_bytes())
        assert content[:DIGEST_BYTES] == self.digest, f"the script has changed: run `tools/record {self.name}`"
        return content[DIGEST_BYTES:] if self.is_of_server else unpack(content[DIGEST_BYTES:])

    def replay(self, raw: bytes, folder: Path) -> Replay | ServerReplay:
        if self.is_of_server:
            log = self.run_replay(raw, "--server", folder / "report.json")
            return ServerReplay(log, json.loads((folder / "report.json").read_text())["findings"])
        return Replay(self.run_replay(raw, folder / "trace.swt"), folder)

    def run_replay(self, raw: bytes, *arguments) -> str:
        variables = {name: str(value) for name, value in self.setup.get("env", {}).items()}
        done = subprocess.run(
            [BUILD / "stallwatch-replay", *arguments],
            input=raw,
            capture_output=True,
            timeout=PATIENCE_S,
            env={**clean_environment(), **variables},
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()


def scenarios() -> list[Scenario]:
    return [Scenario(script) for script in sorted(FOLDER.glob("*/*.py"))]
