"""Real traces of the PyTorch profiler from GPUs, whose answers are known."""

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
