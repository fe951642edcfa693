"""With several copies of CUDA's runtime, CUPTI, NCCL or Gloo, each call reaches the copy that it does bare."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from gpu_job import GPU_MODEL, LOGGED, launched, mode, printed
from harness import PRELUDE, SHIM, clean_environment, train

pytestmark = pytest.mark.xdist_group("copies")

HERE = Path(__file__).parent
CALLS = ["Runtime", "ThroughPointer", "ManyArguments", "Cupti", "Nccl", "Gloo"]
LOCAL, GLOBAL, LAZY = os.RTLD_NOW, os.RTLD_NOW | os.RTLD_GLOBAL, os.RTLD_LAZY
VERSIONS = "libcudart.so.13 { global: cuda*; __cuda*; }; libcupti.so.13 { global: cupti*; };"

# ctypes alone would add RTLD_NOW to every mode.
LOAD = """
import ctypes, json, sys
libc = ctypes.CDLL(None)
libc.dlopen.restype = ctypes.c_void_p
def load(path, mode):
    handle = libc.dlopen(path.encode(), mode)
    assert handle, path
    return ctypes.CDLL(path, handle=handle)
"""


def link(folder: Path, name: str, *arguments):
    command = ["c++", "-shared", "-fPIC", "-O2", f"-Wl,-soname,{name},-rpath,{folder},--no-as-needed", "-o", name]
    subprocess.run([*command, *arguments], cwd=folder, check=True)


@pytest.fixture(scope="module")
def libraries(tmp_path_factory) -> Path:
    """`userN.so` depends on `copyN.so`, whose calls return N."""
    folder = tmp_path_factory.mktemp("copies")
    (folder / "versions").write_text(VERSIONS)
    subprocess.run(["c++", "-c", "-fPIC", "-O2", HERE / "library_user.cc", "-o", "user.o"], cwd=folder, check=True)
    for copy, style in [(1, "gnu"), (2, "gnu"), (3, "sysv")]:
        options = f"-Wl,--version-script=versions,--hash-style={style}"
        link(folder, f"copy{copy}.so", f"-DCOPY={copy}", HERE / "library_copy.cc", options)
        link(folder, f"user{copy}.so", "user.o", f"copy{copy}.so", "-Wl,-z,lazy,-Bsymbolic")
    link(folder, "sealed2.so", "user.o", "copy2.so", "-Wl,-z,now,-z,relro,-Bsymbolic")
    link(folder, "copy3_then_user2.so", "copy3.so", "user2.so")
    return folder


def run_bare_and_watched(folder: Path, script: str):
    """Returns what both print."""
    bare, watched = (
        subprocess.run(
            [sys.executable, "-c", LOAD + script],
            cwd=folder,
            env={**clean_environment(), "CUDA_VISIBLE_DEVICES": "", "LD_PRELOAD": preload},
            capture_output=True,
            text=True,
        )
        for preload in ["", str(SHIM)]
    )
    assert bare.returncode == 0, bare.stderr
    assert (watched.stdout, watched.stderr, watched.returncode) == (bare.stdout, bare.stderr, 0)
    return json.loads(bare.stdout)


# Each library in the order of loading, with its mode, and the copy that it reaches if it makes calls.
@pytest.mark.parametrize(
    "loads",
    [
        pytest.param([("user1", LOCAL, 1), ("copy2", GLOBAL, None), ("user2", LOCAL, 2)], id="package-first"),
        pytest.param([("copy2", GLOBAL, None), ("user2", LOCAL, 2), ("user1", LOCAL, 2)], id="global-first"),
        pytest.param([("user1", LOCAL, 1), ("user2", LOCAL, 2), ("user3", LOCAL, 3)], id="all-local"),
        pytest.param([("user3", LOCAL, 3), ("user2", LOCAL, 2), ("user1", LOCAL, 1)], id="all-local-reversed"),
        pytest.param([("user1", LOCAL, 1), ("user2", GLOBAL, 2), ("user3", LOCAL, 2)], id="before-and-after-global"),
        pytest.param(
            [("copy2", LOCAL, None), ("user1", LOCAL, 1), ("copy2", GLOBAL, None), ("user3", LOCAL, 2)],
            id="made-global-later",
        ),
        pytest.param([("user1", LAZY, 1), ("user2", LAZY, 2)], id="lazy"),
        pytest.param([("user1", LOCAL, 1), ("sealed2", LOCAL, 2)], id="read-only-table"),
        pytest.param([("user1", LOCAL, 1), ("user2", LOCAL | os.RTLD_DEEPBIND, 2), ("user3", LOCAL, 3)], id="deep"),
        pytest.param([("user1", LOCAL, 1), ("copy3_then_user2", LOCAL, 3)], id="scope-of-the-opened-library"),
    ],
)
def test_each_library_reaches_its_own_copy(libraries, loads):
    script = f"""
loaded = [(load(f"./{{name}}.so", mode), copy) for name, mode, copy in {loads}]
users = [library for library, copy in loaded if copy]
print(json.dumps([[getattr(user, call)() for call in {CALLS} + ["Kernels"]] for user in users]))
"""
    copies = [copy for _, _, copy in loads if copy]
    expected = [[copy] * len(CALLS) + [copies.count(copy)] for copy in copies]
    assert run_bare_and_watched(libraries, script) == expected


def test_a_copy_that_was_unloaded_is_not_called(libraries):
    script = """
libc.dlclose(ctypes.c_void_p(load("./user1.so", 2)._handle))
print(load("./user2.so", 2).Runtime())
"""
    assert run_bare_and_watched(libraries, script) == 2


@pytest.fixture(scope="module")
def job_after_packages(libraries, tmp_path_factory):
    """Two packages with copies of their own are loaded before PyTorch, and are called while it is watched."""
    first = f"import ctypes, json\nusers = [ctypes.CDLL(f'{libraries}/user{{n}}.so') for n in (1, 2)]\n"
    script = """
        for _ in range(3):
            update(model, optimizer, x).item()
        calls = ["ManyArguments", "Split", "PassBadPointers"]
        print(json.dumps({call: [getattr(user, call)() for user in users] for call in calls}))
    """
    folder = tmp_path_factory.mktemp("job")
    return train(folder, PRELUDE, GPU_MODEL, script, prelude=first, gpu=LOGGED, env=mode("always"))


def test_pytorch_is_watched_when_other_copies_came_first(job_after_packages):
    run = job_after_packages
    assert printed(run)["ManyArguments"] == [1, 2]
    assert run.rank["steps"] == 3
    assert run.rank["calls"]["launches"] == len(launched(run)) > 0
    kernels = [each for each in run.rank["launches"] if not each["name"].startswith("cublas")]
    assert kernels and all(kernel["library"].endswith("/libtorch_cuda.so") for kernel in kernels)


def test_kernels_are_timed_by_the_cupti_that_pytorch_uses(job_after_packages):
    assert job_after_packages.rank["gpu"]["timed_steps"] > 0


def test_the_shim_asks_about_a_communicator_in_the_copy_that_made_it(job_after_packages):
    # It asks for the state, the size and the rank.
    assert printed(job_after_packages)["Split"] == [3, 3]


def test_bad_pointers_that_a_library_accepts_are_not_followed(job_after_packages):
    assert printed(job_after_packages)["PassBadPointers"] == [0, 0]
