"""Runs clang-tidy on each unit of the build that has changed, with all that it includes, since it last passed.

Most units are files that CMake makes, which include all the sources of one target.
"""

from __future__ import annotations

import argparse
import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TIDY = "clang-tidy-22"
SETTINGS = ROOT / ".clang-tidy"


@functools.lru_cache(maxsize=None)
def digest(path: Path) -> bytes:
    # A unit that CMake made names its sources by their whole paths, and the clone's place must not count.
    return hashlib.sha256(path.read_bytes().replace(bytes(ROOT), b"")).digest()


def includes_by_object(build: Path) -> dict[str, list[Path]]:
    listing = subprocess.run(["ninja", "-C", build, "-t", "deps"], capture_output=True, text=True, check=True).stdout
    blocks = [block.splitlines() for block in listing.strip().split("\n\n")]
    return {lines[0].split(": #deps")[0]: [build / line.strip() for line in lines[1:]] for lines in blocks}


def fingerprint(command: str, inputs: list[Path], build: Path) -> str:
    # The clone's place is left out, so that another clone finds the result.
    whole = hashlib.sha256(command.replace(str(build), "").replace(str(ROOT), "").encode())
    for path in inputs:
        whole.update(digest(path))
    return whole.hexdigest()


def check(source: str, build: Path, passed: Path) -> bool:
    gcc_flags = ["--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-Wno-ignored-optimization-argument"]
    command = [TIDY, "--quiet", "-p", str(build), f"--config-file={SETTINGS}", *gcc_flags, source]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 0:
        passed.touch()
    else:
        print(done.stdout or done.stderr, end="", flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="a finished build by Ninja")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    build: Path = arguments.build.resolve()
    arguments.cache.mkdir(parents=True, exist_ok=True)

    includes = includes_by_object(build)
    version = subprocess.run([TIDY, "--version"], capture_output=True, text=True, check=True).stdout.splitlines()[0]
    marks: dict[str, Path] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        is_generated = build in source.parents and source.parent.name != "Unity"
        if is_generated or entry["file"] in marks:
            continue
        inputs = includes[entry["command"].split(" -o ")[1].split()[0]]
        marks[entry["file"]] = arguments.cache / fingerprint(version + entry["command"], [SETTINGS, *inputs], build)

    stale = [source for source, mark in marks.items() if not mark.exists()]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        failed = list(pool.map(lambda source: check(source, build, marks[source]), stale)).count(False)
    print(f"clang-tidy: {len(marks)} units, {len(marks) - len(stale)} unchanged, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
