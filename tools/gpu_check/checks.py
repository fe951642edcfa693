"""The checks of gpu-check, which cover what the GPU stand-in cannot show: how the real driver and CUPTI behave.

Each check runs jobs from jobs.py, and returns a line on what it measured, or raises Failed or Skipped. Kernel times are
compared with those of torch.profiler in a bare run, so stallwatch has no part in the reference.
"""

from __future__ import annotations

import json
from typing import Callable

from gpu_check.runner import Result, Runner, Skipped, require

# Two runs of one job differ by this much on a GPU whose clocks move.
TIME_TOLERANCE = 0.1


def doctor(runner: Runner) -> str:
    command = [str(runner.bundle / "stallwatch"), "doctor", "--json", "--python", runner.python]
    _, folder = runner.execute("doctor", command, {})
    output = (folder / "stdout").read_text()
    require(output.startswith("{"), f"doctor gave no verdicts; see {folder}")
    checks = json.loads(output)["checks"]
    gpus = [check["message"] for check in checks if check["topic"] == "gpu" and check["verdict"] == "ok"]
    require(bool(gpus), "this Python has no GPU that works")
    # Another package's missing architecture is no fault of stallwatch's.
    ours = [check for check in checks if check["topic"] in ("hooks", "probe")]
    faults = [
        each for each in ours if each["verdict"] == "error" or (each["topic"], each["verdict"]) == ("hooks", "warning")
    ]
    require(not faults, "; ".join(fault["message"] for fault in faults))
    return str(gpus[0])


def compare(kernels: int, busy_s: float, reference: Result) -> str:
    expected_kernels, expected_s = reference.values["kernels"], reference.values["busy_s"]
    figures = (
        f"{kernels} kernels in {busy_s * 1e3:.1f} ms; "
        f"torch.profiler alone has {expected_kernels} in {expected_s * 1e3:.1f} ms"
    )
    require(kernels == expected_kernels > 0 and abs(busy_s - expected_s) <= TIME_TOLERANCE * expected_s, figures)
    return figures


def kernel_times(runner: Runner) -> str:
    watched = runner.run("steady", "plain", gpu="always")
    require(watched.rank["gpu"] is not None, f"there are none: {watched.report['blind_spots']}")
    return compare(
        watched.rank["gpu"]["kernels"], watched.rank["gpu"]["busy_s"], runner.run("steady", "profiled", gpu=None)
    )


def hand_over(runner: Runner) -> str:
    watched = runner.run("hand_over", gpu="always")
    require(watched.rank["gpu"] is not None, "stallwatch had no kernel times before the profiler began")
    return compare(watched.values["kernels"], watched.values["busy_s"], runner.run("hand_over", gpu=None))


def overhead(runner: Runner, kind: str, budget: float) -> str:
    runs = [runner.run("timed", kind, gpu=gpu) for gpu in (None, "auto", None, "auto", "always")]
    bare_1, auto_1, bare_2, auto_2, always = (run.values["step_s"] for run in runs)
    bare = min(bare_1, bare_2)
    spread, cost = max(bare_1, bare_2) / bare - 1, min(auto_1, auto_2) / bare - 1
    figures = (
        f"{bare * 1e3:.2f} ms a step; auto {cost:+.1%} of a budget of {budget:.1%}, "
        f"always {always / bare - 1:+.1%}; bare runs differ by {spread:.1%}"
    )
    require(cost <= budget + spread, figures)
    if kind == "gpu-bound":
        alarms = [finding["id"] for finding in runs[1].report["findings"] if finding["severity"] != "note"]
        require(not alarms, f"a healthy job was told of {alarms}")
        require(runs[1].rank["gpu"] is not None, f"auto took no kernel times: {runs[1].report['blind_spots']}")
    return figures


def misbehave(runner: Runner, function: str, library: str = "libtest_kernels.so", until: str = "") -> Result:
    path = runner.bundle / library
    if not path.exists():
        raise Skipped("the bundle was built without nvcc")
    result = runner.run("misbehave", str(path), function, gpu="always", status=None, until=until)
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
    text = runner.run("run_out_of_memory", gpu="auto", status=1).top_finding("cuda-error")
    require("out of memory" in text, text)
    return "reported as the first error"


def hung_kernel(runner: Runner) -> str:
    text = misbehave(runner, "LaunchEndless", until="waits for the GPU").top_finding("stuck-step")
    require("EndlessKernel" in text, f"the finding does not name the kernel: {text}")
    return "alerted while it hung, with the kernel's name"


def require_steps(result: Result) -> None:
    counted, taken = result.rank["steps"], result.values["steps"]
    require(counted == taken, f"{counted} steps were counted, of {taken}")


def graphs(runner: Runner) -> str:
    require_steps(runner.run("graph", gpu="auto"))
    result = runner.run("graph", gpu="always")
    require_steps(result)
    gpu = result.rank["gpu"]
    require(gpu is not None and gpu["kernels"] > 10 * result.values["steps"], f"replays were not timed: {gpu}")
    return f"each replay is a step, and {gpu['kernels']} kernels were timed"


def fork_and_exit(runner: Runner) -> str:
    for how in ("cleanly", "at-once"):
        result = runner.run("fork_and_exit", how, gpu="always", status=7)
        require_steps(result)
        require("process-died" not in result.errors, f"an exit {how} was taken for a death")
    return "forked workers, sys.exit and os._exit end as they should, with seconds of work queued"


# The checks that can leave a GPU in a bad state come last.
CHECKS: dict[str, Callable[[Runner], str]] = {
    "doctor": doctor,
    "kernel-times": kernel_times,
    "hand-over": hand_over,
    "graphs": graphs,
    "fork-and-exit": fork_and_exit,
    "launch-bound-cost": lambda runner: overhead(runner, "launch-bound", 0.03),
    "gpu-bound-cost": lambda runner: overhead(runner, "gpu-bound", 0.005),
    "wrong-arch": wrong_arch,
    "out-of-memory": out_of_memory,
    "illegal-address": lambda runner: fault(runner, "LaunchIllegalAddress", "IllegalAddressKernel"),
    "trap": lambda runner: fault(runner, "LaunchTrap", "TrapKernel"),
    "hung-kernel": hung_kernel,
}
