"""Runs scenarios on real PyTorch, and keeps their recordings and the text expected from them.

A run that does not bear out its script's claims is not kept. Record on a quiet machine.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from claims import check_claims
from harness import BUILD, REPOSITORY, Run
from scenario import SHARED_CODE, Scenario, scenarios
from trace_file import chunk_class


def run_script(scenario: Scenario, folder: Path) -> bytes:
    """Returns the collector's raw records."""
    options = dict(scenario.setup)
    status, kill_at = options.pop("status", 0), options.pop("kill_at", None)
    options["env"] = {**options.get("env", {}), "STALLWATCH_RAW_DIR": folder}
    for module in SHARED_CODE:
        shutil.copy(module, folder)
    with Run(folder, scenario.code, prelude="", **options) as run:
        if kill_at:
            run.wait_for(kill_at)
        else:
            run.finish(status)
    (raw,) = folder.glob("*.raw")
    return raw.read_bytes()


def replace_text(message, replacements: dict[str, str]):
    def replace(text):
        if isinstance(text, bytes):
            return replace(text.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        for old, new in replacements.items():
            text = text.replace(old, new)
        return text

    for field, value in message.ListFields():
        is_list = hasattr(value, "extend")
        if field.type == field.TYPE_MESSAGE:
            for inner in value if is_list else [value]:
                replace_text(inner, replacements)
        elif field.name == "host":
            message.host = b"host"
        elif field.type in (field.TYPE_BYTES, field.TYPE_STRING) and is_list:
            value[:] = map(replace, list(value))
        elif field.type in (field.TYPE_BYTES, field.TYPE_STRING):
            setattr(message, field.name, replace(value))


def without_this_machine(raw: bytes, folder: Path) -> bytes:
    chunk = chunk_class().FromString(raw)
    places = {folder: "/job", sys.prefix: "/venv", BUILD: "/build", REPOSITORY: "/stallwatch", Path.home(): "/home"}
    replace_text(chunk, {str(place): name for place, name in places.items()})
    return chunk.SerializeToString()


def renew(scenario: Scenario, folder: Path, text_only: bool):
    if text_only:
        raw = scenario.load_recording()
    else:
        raw = without_this_machine(run_script(scenario, folder), folder)
    replay = scenario.replay(raw, folder)
    check_claims(scenario, replay)
    if not text_only:
        scenario.save_recording(raw)
    scenario.expected_text.write_text(replay.text)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/record", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="such as gc-pause/every_step, or gc-pause for that folder (default: all)"
    )
    parser.add_argument("--text-only", action="store_true", help="keep the recordings, and only write their text again")
    arguments = parser.parse_args()

    chosen = []
    for name in arguments.names:
        matches = [each for each in scenarios() if name in (each.name, each.script.parent.name)]
        if not matches:
            parser.error(f"there is no scenario {name} in tests/replay")
        chosen += matches

    failures = 0
    for scenario in chosen or scenarios():
        with tempfile.TemporaryDirectory() as folder:
            try:
                renew(scenario, Path(folder).resolve(), arguments.text_only)
                print(f"{scenario.name}: {scenario.recording.stat().st_size:,} bytes")
            except AssertionError as failure:
                failures += 1
                print(f"{scenario.name}: FAILED, and left as it was\n{failure}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
