"""Runs scenarios on real PyTorch, and keeps their recordings and the text expected from them.

A run that does not bear out its script's claims is not kept. Record on a quiet machine.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import re
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from claims import check_claims
from harness import BUILD, REPOSITORY, Run, python_path
from hosts import Server, make_token, skewed_clock, two_machines
from scenario import FOLDER, SHARED_CODE, Scenario, scenarios
from trace_file import message_classes


def run_script(scenario: Scenario, folder: Path) -> bytes:
    """Returns the collector's raw records."""
    options = dict(scenario.setup)
    status, kill_at = options.pop("status", 0), options.pop("kill_at", None)
    options["env"] = {**options.get("env", {}), "STALLWATCH_RAW_DIR": folder}
    with Run(folder, scenario.code, prelude="", **options) as run:
        if kill_at:
            run.wait_for(kill_at)
        else:
            run.finish(status)
    (raw,) = folder.glob("*.raw")
    return raw.read_bytes()


def run_on_two_hosts(scenario: Scenario, folder: Path) -> bytes:
    """Returns what the server received. The hosts are namespaces, so this needs the right to make those."""
    token, address = make_token(folder), "10.77.0.1:7461"
    env = {"STALLWATCH_SERVER": address, "STALLWATCH_TOKEN_FILE": token, "STALLWATCH_JOB": "job"}
    env.update(PYTHONPATH=python_path(folder))
    env.update(MASTER_ADDR="10.77.0.1", MASTER_PORT=29500, WORLD_SIZE=2, GLOO_SOCKET_IFNAME="link0")
    env.update(scenario.setup.get("env", {}))
    with two_machines() as enter, contextlib.ExitStack() as stack:
        options = ["--listen", address, "--token-file", token]
        server = Server(folder / "server", *options, prefix=enter[0], env={"STALLWATCH_RAW_DIR": folder})
        stack.enter_context(server)
        for rank in range(2):
            prefix = enter[rank] + skewed_clock(days=rank)
            run = Run(folder / f"host{rank}", scenario.code, prelude="", prefix=prefix, env={**env, "RANK": rank})
            stack.enter_context(run)
        server.wait_for(re.escape(scenario.setup.get("kill_at", " steps in ")))
        server.process.kill()  # before the ranks, whose deaths are no part of the scenario
    (raw,) = folder.glob("*.server")
    return raw.read_bytes()


def replace_text(message, replacements: dict[str, str], host: str):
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
                replace_text(inner, replacements, host)
        elif field.name == "host" and value == host.encode():
            message.host = b"host"
        elif field.type in (field.TYPE_BYTES, field.TYPE_STRING) and is_list:
            value[:] = map(replace, list(value))
        elif field.type in (field.TYPE_BYTES, field.TYPE_STRING):
            setattr(message, field.name, replace(value))


def record(scenario: Scenario, folder: Path) -> bytes:
    """Returns a new recording, with neither this machine's name nor its paths."""
    for module in SHARED_CODE:
        shutil.copy(module, folder)
    if scenario.is_of_server:
        recording = message_classes()["stallwatch.pb.ServerInput"].FromString(run_on_two_hosts(scenario, folder))
    else:
        recording = message_classes()["stallwatch.pb.Chunk"].FromString(run_script(scenario, folder))
    places = {folder: "/job", sys.prefix: "/venv", BUILD: "/build", REPOSITORY: "/stallwatch", Path.home(): "/home"}
    replace_text(recording, {str(place): name for place, name in places.items()}, socket.gethostname())
    return recording.SerializeToString()


def adopt(job: Path, scenario: Scenario, folder: Path):
    """Makes a scenario of a job that gpu-check has run. Its claim is what was found, so read it before you keep it."""
    (path,) = job.glob("*.raw")
    machine = json.loads((job / "machine.json").read_text())
    # The root folder, as the home of a user in a container, stands for nothing.
    places = {place: name for place, name in machine["places"].items() if place != "/"}
    recording = message_classes()["stallwatch.pb.Chunk"].FromString(path.read_bytes())
    replace_text(recording, places, machine["host"])
    # The formatter wants double quotes, and a script cannot change once its recording has been saved.
    code = (job / "train.py").read_text().replace("'", '"')
    for place, name in places.items():
        code = code.replace(place, name)
    scenario.script.parent.mkdir(exist_ok=True)
    scenario.script.write_text(code)
    raw = recording.SerializeToString()
    replay = scenario.replay(raw, folder)
    found = ", ".join(f"{finding['severity']}[{finding['id']}]" for finding in replay.findings)
    scenario.script.write_text(f"{code}\n# Expect: {found or 'nothing'}\n")
    scenario.save_recording(without_unused_source(scenario, raw, replay.text, folder / "smaller"))
    scenario.expected_text.write_text(replay.text)


def without_unused_source(scenario: Scenario, raw: bytes, text: str, folder: Path) -> bytes:
    """Drops the text of the libraries' lines, which is a quarter of a recording, unless the replay then differs."""
    if scenario.is_of_server:
        return raw
    recording = message_classes()["stallwatch.pb.Chunk"].FromString(raw)
    for frame in (frame for record in recording.records for frame in record.stack.frames):
        if not frame.file.startswith(b"/job/") and frame.source[:20] not in text.encode():
            frame.ClearField("source")
    smaller = recording.SerializeToString()
    folder.mkdir()
    return smaller if scenario.replay(smaller, folder).text == text else raw


def renew(scenario: Scenario, folder: Path, text_only: bool):
    text_only |= scenario.setup.get("adopted", False)
    raw = scenario.load_recording() if text_only else record(scenario, folder)
    replay = scenario.replay(raw, folder)
    check_claims(scenario, replay)
    if not text_only:
        scenario.save_recording(without_unused_source(scenario, raw, replay.text, folder / "smaller"))
    scenario.expected_text.write_text(replay.text)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/record", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="such as gc-pause/every_step, or gc-pause for that folder (default: all)"
    )
    parser.add_argument("--text-only", action="store_true", help="keep the recordings, and only write their text again")
    parser.add_argument("--adopt", type=Path, metavar="JOB", help="make the one named scenario from a job of gpu-check")
    arguments = parser.parse_args()
    if arguments.adopt:
        if len(arguments.names) != 1:
            parser.error("--adopt needs one name, such as healthy/h100_never_read")
        with tempfile.TemporaryDirectory() as folder:
            adopt(arguments.adopt, Scenario(FOLDER / f"{arguments.names[0]}.py"), Path(folder).resolve())
        return 0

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
