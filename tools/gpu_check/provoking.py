"""The checks that plant a fault, and require its finding to come first."""

from __future__ import annotations

import subprocess

from gpu_check.runner import Result, Runner, Skipped, require


def describe(result: Result, expected: str, mentions: str = "") -> str:
    text = result.top_finding(expected)
    require(mentions in text, f"the finding does not say {mentions!r}: {text}")
    return f"{result.report['findings'][0]['severity']}: {result.report['findings'][0]['message']}"


def finding(runner: Runner, call: str, expected: str, mentions: str = "", **variables: str) -> str:
    return describe(runner.run(f"faulty.{call}", gpu="auto", variables=variables), expected, mentions)


def float64(runner: Runner) -> str:
    result = runner.run("faulty.in_float64()", gpu="auto")
    major, minor = result.values["capability"]
    if minor == 0 and major < 12:
        require("slow-dtype" not in result.errors, "a GPU that is made for float64 was told that it is not")
        return "no finding, since this GPU is made for float64"
    return describe(result, "slow-dtype", "float64")


def duplicate_gpu(runner: Runner) -> str:
    return describe(runner.run("faulty.on_two_ranks(share_a_gpu=True)", gpu="auto", status=None), "duplicate-gpu")


def straggler(runner: Runner) -> str:
    count = [runner.python, "-c", "import sys, torch; sys.exit(torch.cuda.device_count() < 2)"]
    if subprocess.run(count, capture_output=True, timeout=60).returncode != 0:
        raise Skipped("it needs two GPUs")
    return describe(runner.run("faulty.on_two_ranks(share_a_gpu=False)", gpu="auto"), "straggler", "rank 1")


def misbehave(runner: Runner, function: str, library: str = "libtest_kernels.so", until: str = "") -> Result:
    path = runner.bundle / library
    if not path.exists():
        raise Skipped("the bundle was built without nvcc")
    result = runner.run(f"faulty.misbehave({str(path)!r}, {function!r})", gpu="always", status=None, until=until)
    if "CUDA error 35" in result.errors:
        raise Skipped("the driver is too old for the bundle's CUDA")
    return result


def fault(runner: Runner, function: str, kernel: str) -> str:
    text = misbehave(runner, function).top_finding("cuda-error")
    require(kernel in text, f"the finding does not name {kernel}: {text}")
    return f"names {kernel}, {'with' if 'Xid' in text else 'without'} an Xid"


def wrong_arch(runner: Runner) -> str:
    result = misbehave(runner, "LaunchSpin", "libtest_kernels_sm75.so")
    if result.values.get("capability") == [7, 5]:
        raise Skipped("the library's one architecture is this GPU's")
    text = result.top_finding("wrong-arch")
    require("libtest_kernels_sm75.so" in text and "holds sm_75" in text, f"the library is not described: {text}")
    return "names the library and its architectures"


def out_of_memory(runner: Runner) -> str:
    text = runner.run("faulty.run_out_of_memory()", gpu="auto", status=1).top_finding("cuda-error")
    require("out of memory" in text, text)
    return "reported as the first error"


def hung_kernel(runner: Runner) -> str:
    text = misbehave(runner, "LaunchEndless", until="waits for the GPU").top_finding("stuck-step")
    require("EndlessKernel" in text, f"the finding does not name the kernel: {text}")
    return "alerted while it hung, with the kernel's name"
