"""The checks that hold stallwatch's figures against a job's own, and that measure what watching costs.

Each returns a line on what it measured, or raises Failed or Skipped. The references are CUDA events that the job
records itself, and torch.profiler in a bare run, so stallwatch has no part in them.
"""

from __future__ import annotations

import json
import math
import os
import re
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor

from gpu_check.runner import Result, Runner, Skipped, require

STEP_TOLERANCE = 0.02
SPLIT_TOLERANCE = 0.03
# Two runs of one job differ by this much on a GPU whose clocks move.
TIME_TOLERANCE = 0.1
# CUPTI 12.6 to 13.0 spoil the first records after the profiler has changed their clock.
KERNELS_LOST_IN_HAND_OVER = 4
BUDGETS = {"launch_bound": 0.01, "gpu_bound": 0.005, "afterwards": 0.03}
# Processes differ by about 1% for their memory layout alone, so each mode is timed in several.
RING = [None, "auto", "off", None, "passive", "always", None]
RINGS = 3
# The 99% point of Student's distribution, for the 16 degrees of freedom that those processes leave.
STUDENT_T = 2.583
# A margin of more than this cannot show that a budget is kept.
LARGEST_MARGIN = 0.03
MIN_CHURNED_WINDOWS = 200
FIRST_TORCH_WITH_LAUNCHER = (2, 8)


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


def require_no_alarm(result: Result) -> None:
    alarms = [finding["id"] for finding in result.report["findings"] if finding["severity"] != "note"]
    require(not alarms, f"a healthy job was told of {alarms}")


def require_steps(result: Result) -> None:
    counted, taken = result.rank["steps"], result.values["steps"]
    require(counted == taken, f"{counted} steps were counted, of {taken}")


def compare_pace(result: Result) -> str:
    rank, truth = result.rank, result.values
    error = rank["step_s"] / truth["step_s"] - 1
    split = rank["split"] or {}
    worst = max((abs(split.get(phase, 0) - share) for phase, share in truth.get("split", {}).items()), default=0)
    figures = (
        f"{rank['step_s'] * 1e3:.2f} ms a step, {error:+.1%} from the job's own events; "
        f"the split is within {worst * 100:.1f} points; the pace is set by the {rank['pace']}"
    )
    require(abs(error) <= STEP_TOLERANCE and worst <= SPLIT_TOLERANCE and rank["pace"] == "gpu", figures)
    require_no_alarm(result)
    return figures


def pace(runner: Runner, call: str, gpu: str = "auto", **variables: str) -> str:
    return compare_pace(runner.run(f"healthy.{call}", gpu=gpu, variables=variables))


def compiled(runner: Runner) -> str:
    result = runner.run("healthy.compiled()", gpu="auto", status=None)
    if re.search(r"C compiler|Python\.h|working triton|not supported|no attribute 'compile'", result.errors):
        raise Skipped("torch.compile does not work on this machine")
    require(result.status == 0, f"the job exited with {result.status}")
    seen = sum(each["count"] for each in result.rank["launches"] if "torch.compile" in each["name"])
    version = tuple(result.values["torch"])
    require(seen > 0 or version < FIRST_TORCH_WITH_LAUNCHER, "none of Inductor's launches were seen")
    return f"{compare_pace(result)}; {seen} of Inductor's launches were seen"


def graphs(runner: Runner) -> str:
    result = runner.run("healthy.graph()", gpu="auto")
    require_steps(result)
    timed = runner.run("healthy.graph()", gpu="always")
    require_steps(timed)
    gpu = timed.rank["gpu"]
    require(gpu is not None and gpu["kernels"] > 10 * gpu["timed_steps"] > 30, f"replays were not timed: {gpu}")
    # The second step warms up, and captures the graph.
    slack = 2 / result.values["steps"]
    error = result.rank["step_s"] / result.values["step_s"] - 1
    figures = f"each replay is a step, {error:+.1%} from the job's own events; `always` timed {gpu['kernels']} kernels"
    require(abs(error) <= STEP_TOLERANCE + slack, figures)
    return figures


def compare_kernels(kernels: int, busy_s: float, reference: Result, may_lose: int = 0) -> str:
    expected_kernels, expected_s = reference.values["kernels"], reference.values["busy_s"]
    figures = (
        f"{kernels} kernels in {busy_s * 1e3:.1f} ms; "
        f"torch.profiler alone has {expected_kernels} in {expected_s * 1e3:.1f} ms"
    )
    require(0 <= expected_kernels - kernels <= may_lose < expected_kernels, figures)
    require(abs(busy_s - expected_s) <= TIME_TOLERANCE * expected_s, figures)
    return figures


def kernel_times(runner: Runner) -> str:
    watched = runner.run("healthy.steady(profiled=False)", gpu="always")
    gpu = watched.rank["gpu"]
    require(gpu is not None, f"there are none: {watched.report['blind_spots']}")
    return compare_kernels(gpu["kernels"], gpu["busy_s"], runner.run("healthy.steady(profiled=True)", gpu=None))


def hand_over(runner: Runner) -> str:
    watched, bare = (runner.run("healthy.hand_over()", gpu=gpu) for gpu in ("always", None))
    require(watched.rank["gpu"] is not None, "stallwatch had no kernel times before the profiler began")
    return compare_kernels(watched.values["kernels"], watched.values["busy_s"], bare, KERNELS_LOST_IN_HAND_OVER)


def run_in_turns(runner: Runner, modes: list[str | None]) -> list[Result]:
    with tempfile.TemporaryDirectory() as pipes, ThreadPoolExecutor(len(modes)) as threads:

        def run(place: int) -> Result:
            call = f"timed.both_kinds({place}, {len(modes)})"
            return runner.run(call, gpu=modes[place], variables={"GPU_CHECK_PIPES": pipes})

        for place in range(len(modes)):
            os.mkfifo(f"{pipes}/{place}")
        return list(threads.map(run, range(len(modes))))


def relative_times(runs: list[Result], key: str) -> list[float]:
    """Divides each turn by the median of its round, and returns each process's median of those."""
    rounds = zip(*(run.values[key] for run in runs))
    shares = [[turn / statistics.median(turns) for turn in turns] for turns in rounds]
    return [statistics.median(own) for own in zip(*shares)]


def costs_and_margin(rings: list[list[Result]], key: str) -> tuple[dict[str, float], float]:
    """Returns each mode's mean cost, and by how much the differences between processes could have raised one."""
    times: dict[str | None, list[float]] = {gpu: [] for gpu in RING}
    for ring in rings:
        for gpu, time in zip(RING, relative_times(ring, key)):
            times[gpu].append(time)
    means = {gpu: statistics.mean(own) for gpu, own in times.items()}
    squares = sum((time - means[gpu]) ** 2 for gpu, own in times.items() for time in own)
    variance = squares / sum(len(own) - 1 for own in times.values())
    margin = STUDENT_T * math.sqrt(variance * (1 / len(rings) + 1 / len(times[None])))
    return {gpu: mean / means[None] - 1 for gpu, mean in means.items() if gpu}, margin


def overhead(runner: Runner) -> str:
    """Each mode but `always` must keep to the budgets, beyond the margin."""
    rings = [run_in_turns(runner, RING) for _ in range(RINGS)]
    lines, is_within, is_steady = [], True, True
    for key, budget in BUDGETS.items():
        costs, margin = costs_and_margin(rings, key)
        is_steady &= margin <= LARGEST_MARGIN
        is_within &= all(cost <= budget + margin for gpu, cost in costs.items() if gpu != "always")
        figures = ", ".join(f"{gpu} {cost:+.1%}" for gpu, cost in costs.items())
        lines.append(f"{key} ±{margin:.1%}: {figures}, of {budget:.1%}")
    untimed = [auto for ring in rings if not (auto := ring[RING.index("auto")]).rank["gpu"]]
    lines.append(f"auto took no window: {untimed[0].report['blind_spots']}" if untimed else "auto took a window")
    require(is_within, "; ".join(lines))
    if untimed:
        raise Skipped(f"what stays after a window is unknown; {'; '.join(lines)}")
    if not is_steady:
        raise Skipped(f"this machine is too noisy for a verdict; {'; '.join(lines)}")
    return "; ".join(lines)


def many_windows(runner: Runner) -> str:
    result = runner.run("healthy.beside_a_side_stream(25)", gpu="churn")
    spots = " ".join(result.report["blind_spots"])
    if "older than 13.0" in spots:
        raise Skipped("this CUPTI gets one window at most")
    found = re.search(r"switched on (\d+) times", spots)
    windows = int(found.group(1)) if found else 0
    require(windows >= MIN_CHURNED_WINDOWS, f"only {windows} windows were opened: {spots}")
    return f"{windows} windows opened and closed beside a copy on a side stream, and the job did not hang"


def fork_and_exit(runner: Runner) -> str:
    for at_once in (False, True):
        result = runner.run(f"healthy.fork_and_exit({at_once=})", gpu="always", status=7)
        require_steps(result)
        require("process-died" not in result.errors, f"an exit with {at_once=} was taken for a death")
    return "forked workers, sys.exit and os._exit end as they should, with seconds of work queued"
