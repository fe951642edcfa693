"""Tries stallwatch on a real GPU, with no network, in under ten minutes. It crashes and hangs kernels on purpose."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from gpu_check.bundle import make_bundle
from gpu_check.checks import CHECKS
from gpu_check.runner import Failed, Runner, Skipped

TIME_LIMIT_S = 570
HERE = Path(__file__).resolve().parents[1]


def parse_options() -> argparse.Namespace:
    build = HERE.parent / "build"
    bundle = HERE if (HERE / "libstallwatch.so").exists() else build / "gpu-check"
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"only these, of: {', '.join(CHECKS)}")
    parser.add_argument("--bundle", type=Path, default=bundle, help="default: %(default)s")
    parser.add_argument("--make-bundle", nargs="?", type=Path, const=build, metavar="BUILD", help="and check nothing")
    parser.add_argument("--python", default=sys.executable, help="one with PyTorch; default: this one")
    parser.add_argument("--out", type=Path, help="where output and traces are kept; default: a temporary folder")
    options = parser.parse_args()
    if unknown := [name for name in options.checks if name not in CHECKS]:
        parser.error(f"there is no check {unknown[0]}")
    if not options.make_bundle and not (options.bundle / "libstallwatch.so").exists():
        parser.error(f"{options.bundle} is no bundle; make one with --make-bundle")
    return options


def main() -> int:
    options = parse_options()
    if options.make_bundle:
        print(make_bundle(options.make_bundle, options.bundle))
        return 0
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    out = Path(tempfile.mkdtemp(prefix="gpu-check-", dir=options.out)).resolve()
    runner = Runner(
        options.bundle.resolve(), os.path.abspath(shutil.which(options.python) or options.python), out, TIME_LIMIT_S
    )
    begin, verdicts = time.monotonic(), []
    for name in options.checks or CHECKS:
        try:
            verdict, text = "ok", CHECKS[name](runner)
        except Skipped as reason:
            verdict, text = "skipped", str(reason)
        except Failed as reason:
            verdict, text = "FAILED", str(reason)
        except Exception as error:  # A check that is itself at fault must not stop the others.
            verdict, text = "FAILED", f"the check raised {error!r}"
        verdicts.append(verdict)
        line = f"{verdict:8} {name:20} {text}"
        print(line, flush=True)
        with open(out / "verdicts.txt", "a") as file:
            print(line, file=file)
    print(f"\n{verdicts.count('FAILED')} of {len(verdicts)} failed, in {time.monotonic() - begin:.0f} s; see {out}")
    return 1 if "FAILED" in verdicts else 0
