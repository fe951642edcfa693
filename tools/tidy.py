"""Runs clang-tidy on each of the build's sources that has changed, with all it includes, since it last passed."""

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


@functools.lru_cache(maxsize=None)
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def includes_by_object(build: Path) -> dict[str, list[Path]]:
    listing = subprocess.run(["ninja", "-C", build, "-t", "deps"], capture_output=True, text=True, check=True).stdout
    blocks = [block.splitlines() for block in listing.strip().split("\n\n")]
    return {lines[0].split(": #deps")[0]: [build / line.strip() for line in lines[1:]] for lines in blocks}


def fingerprint(command: str, inputs: list[Path], build: Path) -> str:
    # Without the clone's place, so that another clone finds the result.
    whole = hashlib.sha256(command.replace(str(build), "").replace(str(ROOT), "").encode())
    for path in inputs:
        whole.update(digest(path))
    return whole.hexdigest()


def check(source: str, build: Path, passed: Path) -> bool:
    gcc_flags = ["--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-Wno-ignored-optimization-argument"]
    command = [TIDY, "--quiet", "-p", str(build), *gcc_flags, source]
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
        if build in source.parents or entry["file"] in marks:
            continue
        settings = [folder / ".clang-tidy" for folder in source.parents if (folder / ".clang-tidy").exists()]
        inputs = includes[entry["command"].split(" -o ")[1].split()[0]]
        marks[entry["file"]] = arguments.cache / fingerprint(version + entry["command"], settings + inputs, build)

    stale = [source for source, mark in marks.items() if not mark.exists()]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        failed = list(pool.map(lambda source: check(source, build, marks[source]), stale)).count(False)
    print(f"clang-tidy: {len(marks)} files, {len(marks) - len(stale)} unchanged, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
