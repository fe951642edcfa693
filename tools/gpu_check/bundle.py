"""Packs what gpu-check needs into a folder that works on a machine with nothing but glibc and PyTorch.

A machine with a GPU may have no compiler and no network, so the programs are built elsewhere and bring their shared
libraries with them. The job that they watch must not see those libraries, which could shadow its own.
"""

from __future__ import annotations

import re
import shutil
import subprocess
from pathlib import Path

MAX_BYTES = 50 << 20
PROGRAMS = ["stallwatch", "stallwatch-collector"]
# A build without nvcc lacks these, and the checks that need them are then skipped.
FROM_NVCC = ["stallwatch-probe", "kernels/libtest_kernels.so", "kernels/libtest_kernels_sm75.so"]
GLIBC_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread))\.so")


def needed_libraries(binary: Path) -> list[Path]:
    listing = subprocess.run(["ldd", binary], stdout=subprocess.PIPE, text=True, check=True).stdout
    paths = map(Path, re.findall(r"=> (/\S+)", listing))
    return [path for path in paths if not GLIBC_LIBRARY.match(path.name)]


def make_bundle(build: Path, bundle: Path) -> str:
    """Copies the programs of `build` into `bundle`, and returns a line that gives its size."""
    if shutil.which("patchelf") is None:
        raise SystemExit("gpu-check: making the bundle needs patchelf")
    for name in [*PROGRAMS, "libstallwatch.so"]:
        if not (build / name).exists():
            raise SystemExit(f"gpu-check: {build / name} is missing; build first")
    (bundle / "lib").mkdir(parents=True, exist_ok=True)
    shutil.copy(build / "libstallwatch.so", bundle)
    for source in (build / name for name in PROGRAMS + FROM_NVCC if (build / name).exists()):
        copy = shutil.copy(source, bundle)
        for library in needed_libraries(source):
            shutil.copy(library, bundle / "lib")
        # LD_LIBRARY_PATH would reach the job, so the path goes into the program. An RPATH, unlike a RUNPATH, also
        # serves the libraries' own dependencies.
        subprocess.run(["patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/lib", copy], check=True)
    tools = Path(__file__).resolve().parents[1]
    shutil.copy(tools / "gpu-check", bundle)
    shutil.copytree(
        tools / "gpu_check", bundle / "gpu_check", ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
    )
    size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file())
    if size > MAX_BYTES:
        raise SystemExit(f"gpu-check: {bundle} has {size >> 20} MiB, over {MAX_BYTES >> 20}; use a release build")
    return f"{bundle} has {size / (1 << 20):.0f} MiB"
