"""`stallwatch doctor`, and gpu-check's bundle."""

from __future__ import annotations

import json
import lzma
import os
import shutil
import subprocess
import sys

import pytest
from gpu_job import KERNELS, needs_nvcc
from harness import BUILD, CLI, PATIENCE_S, PYTHON, REPOSITORY, clean_environment, python_path, stallwatch

ON_STAND_IN = REPOSITORY / "tests/fake_gpu/run"


def on_stand_in(folder, *command, env=None, **gpu) -> subprocess.CompletedProcess:
    gpu.update(build=BUILD / "tests/fake_gpu", state=folder / "gpus")
    variables = {**clean_environment(), **{f"FAKE_GPU_{name.upper()}": str(value) for name, value in gpu.items()}}
    return subprocess.run(
        [ON_STAND_IN, *command], env={**variables, **(env or {})}, capture_output=True, text=True, timeout=PATIENCE_S
    )


def verdicts(done: subprocess.CompletedProcess, topic: str) -> list[str]:
    checks = json.loads(done.stdout)["checks"]
    return [f"{each['verdict']}: {each['message']} | {each['help']}" for each in checks if each["topic"] == topic]


def installation(folder, probe: str):
    """A copy of the command beside another probe: the static CUDA runtime cannot run on the stand-in."""
    for name in ("stallwatch", "stallwatch-collector", "libstallwatch.so"):
        shutil.copy(BUILD / name, folder)
    (folder / "stallwatch-probe").write_text(f"#!/bin/sh\n{probe}\n")
    (folder / "stallwatch-probe").chmod(0o755)
    return folder / "stallwatch"


def python_that_says(folder, *facts: dict, then: str = ""):
    lines = "\n".join(json.dumps(fact) for fact in ({"python": "3.12.0", "executable": "/python"}, *facts))
    (folder / "python").write_text(f"#!/bin/sh\ncat <<'END'\n{lines}\nEND\n{then}\n")
    (folder / "python").chmod(0o755)
    return folder / "python"


@needs_nvcc
def test_two_gpus_with_a_wrong_extension_and_too_many_ranks(tmp_path):
    (tmp_path / "packages/scan").mkdir(parents=True)
    for name in ("libtest_kernels.so", "libtest_kernels_sm75.so"):
        shutil.copy(KERNELS / name, tmp_path / "packages/scan")
    # Stock wheels hold libraries for other GPUs alone, which are never called on these.
    for name in ("scan/libcublasLt-1a2b.so.13", "torch/lib/libtorch_other_gpus.so"):
        (tmp_path / "packages" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(KERNELS / "libtest_kernels_sm75.so", tmp_path / "packages" / name)
    command = [installation(tmp_path, f"exec {KERNELS}/probe_shared_runtime $1"), "doctor", "--json", "--ranks", "3"]
    command += ["--python", PYTHON, "--probe-seconds", "2"]
    done = on_stand_in(tmp_path, *command, env={"PYTHONPATH": python_path(tmp_path / "packages")}, slowdown="1,2")
    assert done.returncode == 1
    assert [each[:3] for each in verdicts(done, "driver") + verdicts(done, "gpu")] == ["ok:"] * 3
    assert verdicts(done, "ranks")[0].startswith("error: 3 ranks for 2 GPUs")

    libraries = verdicts(done, "library")
    assert any(each.startswith("ok: torch/lib/libtorch_cuda.so") for each in libraries)
    assert any(each.startswith("ok: scan/libtest_kernels.so") for each in libraries)
    assert any(each.startswith("ok: torch/lib/libtorch_other_gpus.so") for each in libraries)
    (wrong,) = [each for each in libraries if not each.startswith("ok:")]
    assert wrong.startswith("error: scan/libtest_kernels_sm75.so holds sm_75") and '"8.0+PTX"' in wrong

    (hooks,) = verdicts(done, "hooks")
    assert hooks.startswith("ok:") and "kernel times" in hooks and "stack samples" in hooks
    probes = verdicts(done, "probe")
    assert any("cuda:0 takes 25.0 GB/s from pinned memory" in each for each in probes)
    assert [each.split(":")[0] for each in probes if "TFLOP/s" in each] == ["ok", "warning"]


def test_without_a_gpu_it_says_what_it_skipped():
    done = stallwatch("doctor", "--python", PYTHON, env={"CUDA_VISIBLE_DEVICES": ""})
    rows = {tuple(line.split()[:2]) for line in done.stdout.splitlines()}
    assert {("ok", "torch"), ("ok", "hooks"), ("skipped", "gpu"), ("skipped", "probe")} <= rows


@pytest.mark.parametrize(
    "facts, then, topic, expected",
    [
        ([{"import_error": "No module named torch"}], "", "torch", "`import torch` failed: No module"),
        ([{"torch": "2.9.0+cpu", "cuda": ""}], "", "torch", "built without CUDA, though this machine has"),
        ([{"torch": "9.0", "cuda": "99.0"}, {"cuda_error": "old"}], "", "driver", "too old for a PyTorch built for"),
        ([{"torch": "2.9", "cuda": "12.0"}], "exec sleep 60", "gpu", "did not finish in"),
        ([{"torch": "2.9", "cuda": "12.0"}, {"gpu": "P100", "capability": 60}], "kill -SEGV $$", "gpu", "by a signal"),
    ],
    ids=["no-torch", "cpu-build", "old-driver", "hang", "crash"],
)
def test_a_python_that_cannot_use_the_gpu(tmp_path, facts, then, topic, expected):
    python = python_that_says(tmp_path, *facts, then=then)
    seconds = 5 if "sleep" in then else PATIENCE_S
    options = ["--json", "--python", python, "--python-seconds", str(seconds), "--probe-seconds", "0"]
    done = on_stand_in(tmp_path, CLI, "doctor", *options)
    (verdict,) = verdicts(done, topic)
    assert done.returncode == 1 and verdict.startswith("error:") and expected in verdict


def test_a_probe_that_hangs_is_ended_and_its_first_results_are_kept(tmp_path):
    probe = """echo '{"device": 0, "probe": "round_trip_s", "value": 1e-5}'; exec sleep 60"""
    options = ["--json", "--python", python_that_says(tmp_path), "--probe-seconds", "0.1"]
    first, last = verdicts(on_stand_in(tmp_path, installation(tmp_path, probe), "doctor", *options, count=1), "probe")
    assert "answers in 10.0 us" in first and last.startswith("error:") and "did not finish" in last


def test_bad_options_are_named():
    assert "--ranks" in stallwatch("doctor", "--ranks", "many", check=False).stderr
    assert "--probe-seconds" in stallwatch("doctor", "--probe-seconds", "nan", check=False).stderr
    assert "cannot be started" in stallwatch("doctor", "--python", "/no/such/python", check=False).stdout


@needs_nvcc
def test_the_bundle_of_gpu_check_stands_alone(tmp_path):
    make = [sys.executable, REPOSITORY / "tools/gpu-check", "--make-bundle", BUILD, "--bundle", tmp_path / "made"]
    subprocess.run(make, check=True)
    bundle = (tmp_path / "made").rename(tmp_path / "moved")
    needed = subprocess.run(["ldd", bundle / "stallwatch-collector"], capture_output=True, text=True).stdout
    assert f"{bundle}{os.sep}lib{os.sep}libprotobuf" in needed
    done = on_stand_in(tmp_path, PYTHON, bundle / "gpu-check", "--out", tmp_path, "illegal-address")
    assert done.returncode == 0 and "names IllegalAddressKernel" in done.stdout, done.stdout + done.stderr

    # An absolute name puts the scenario outside the tests' own folder.
    (job,) = tmp_path.glob("gpu-check-*/01-misbehave-always")
    adopt = [sys.executable, REPOSITORY / "tests/replay/record.py", "--adopt", job, tmp_path / "scenarios/real"]
    subprocess.run(adopt, check=True, env={**os.environ, "PYTHONPATH": python_path(REPOSITORY / "tests/live")})
    script, text = ((tmp_path / "scenarios" / name).read_text() for name in ("real.py", "real.txt"))
    assert script.endswith("# Expect: error[cuda-error]\n") and "IllegalAddressKernel" in text
    recording = lzma.decompress((tmp_path / "scenarios/real.xz").read_bytes())
    assert str(tmp_path) not in script + text and bytes(tmp_path) not in recording
