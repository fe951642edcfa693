"""Traces of the PyTorch profiler from GPUs, real and made up, whose answers are known."""

import json
import os
import re
from pathlib import Path

import pytest
from harness import REPOSITORY, stallwatch

REAL = Path(os.environ.get("STALLWATCH_TEST_TRACES", REPOSITORY.parent / "shared/traces"))
EXPECTED = json.loads((REAL / "expected.json").read_text()) if (REAL / "expected.json").exists() else {}
needs_real_traces = pytest.mark.skipif(not EXPECTED, reason=f"the real GPU traces are not in {REAL}")
FILES = REAL.parent / "files"


def report(path, *options):
    return json.loads(stallwatch("report", "--json", *options, path).stdout)


def warnings(result):
    return [finding for finding in result["findings"] if finding["severity"] != "note"]


@needs_real_traces
@pytest.mark.parametrize("name", EXPECTED or ["absent"])
def test_a_real_trace_gives_its_known_answers(name):
    expected, result = EXPECTED[name], report(REAL / name)
    (rank,) = result["ranks"]
    assert rank["rank"] == (expected["rank"] or 0)
    assert rank["phases_s"]["data"] == pytest.approx(expected["dataloader_s"], abs=1e-6)
    if expected["profiler_steps"]:
        assert rank["steps"] == expected["profiler_steps"]
    if expected["gpu"] is None:
        assert rank["gpu"] is None
    else:
        assert {key: rank["gpu"][key] for key in expected["gpu"]} == pytest.approx(expected["gpu"], rel=1e-9)
    starved = "data-starved" in [finding["id"] for finding in warnings(result)]
    assert starved == expected.get("data_starved", False)


@needs_real_traces
@pytest.mark.parametrize("name", ["hta-ns-resolution", "graph-manual", "tb-resnet50-workers4-span1"])
def test_a_busy_gpu_gets_no_warning(name):
    assert warnings(report(REAL / name)) == []


@needs_real_traces
def test_a_folder_of_real_traces_is_one_job():
    ranks = report(REAL / "hta-sampled-2rank")["ranks"]
    assert [(rank["rank"], rank["gpu"]["kernels"]) for rank in ranks] == [(0, 1154), (1, 1104)]


@pytest.mark.skipif(not FILES.exists(), reason=f"the real GPU files are not in {FILES}")
def test_real_steps_that_the_host_queues_in_2_ms_have_the_gpus_time():
    small, large = FILES / "graphs-batch-1x.json.gz", FILES / "graphs-batch-8x.json.gz"
    ranks = [report(path)["ranks"][0] for path in (small, large)]
    assert [rank["step_s"] for rank in ranks] == pytest.approx([0.023, 0.170], rel=0.05)
    assert [rank["pace"] for rank in ranks] == ["gpu", "gpu"]
    assert re.search(r"7\.[2-4]\dx slower", stallwatch("diff", small, large).stdout)


@needs_real_traces
def test_diff_of_real_traces_finds_that_workers_helped():
    text = stallwatch("diff", REAL / "tb-resnet50-workers0-span1", REAL / "tb-resnet50-workers4-span1").stdout
    (data,) = (line for line in text.splitlines() if line.startswith("  data "))
    assert data.endswith("faster")
    assert "only in A: warning[data-starved]" in text


def event(category: str, name: str, start_ms: float, length_ms: float, **arguments) -> dict:
    times = {"ts": 1e9 + start_ms * 1000, "dur": length_ms * 1000}
    return {"ph": "X", "cat": category, "name": name, "pid": 9, "tid": 1, **times, "args": arguments}


@pytest.mark.parametrize("host_waits", [False, True])
def test_a_collective_that_spins_is_a_loss_only_if_its_host_waits_for_it(tmp_path, host_waits):
    """Rank 1 joins each collective 20 ms after rank 0, which meanwhile has either work of its own or none."""
    for rank, joins_ms in enumerate([20, 40]):
        events = []
        for step in range(6):
            at, product, collective = 50 * step, 2 * step + 1, 2 * step + 2
            events += [
                event("user_annotation", f"ProfilerStep#{step + 5}", at, 50),
                event("cpu_op", "aten::mm", at + 1, joins_ms - 2),
                event("cuda_runtime", "cudaLaunchKernel", at + 1, 0.01, correlation=product),
                event("kernel", "gemm", at + 1.1, 10, correlation=product, stream=7),
                event("cuda_runtime", "cudaLaunchKernel", at + joins_ms, 0.01, correlation=collective),
                event("kernel", "ncclKernel_AllReduce", at + joins_ms, 41 - joins_ms, correlation=collective, stream=8),
            ]
            rest = ("cuda_runtime", "cudaStreamSynchronize") if host_waits else ("cpu_op", "aten::add")
            events.append(event(*rest, at + joins_ms + 0.1, 41 - joins_ms))
        group = {"backend": "nccl", "rank": rank, "world_size": 2}
        (tmp_path / f"{rank}.json").write_text(json.dumps({"distributedInfo": group, "traceEvents": events}))
    assert ("straggler" in [finding["id"] for finding in report(tmp_path)["findings"]]) == host_waits


def test_the_operators_of_a_step_that_compiles_are_in_no_mean(tmp_path):
    events = [event("user_annotation", "_compile.compile_inner", 1, 5)]
    for step, length_ms in enumerate([80, 2, 2, 2]):
        events.append(event("user_annotation", f"ProfilerStep#{step + 5}", 100 * step, 100))
        events.append(event("cpu_op", "aten::mm", 100 * step + 10, length_ms))
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    assert re.search(r" 2\.00 ms +1 +aten::mm", stallwatch("report", tmp_path / "trace.json").stdout)
