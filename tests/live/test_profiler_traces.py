"""Traces of the PyTorch profiler: ones made here, and real ones from GPUs, whose answers are known."""

import json
import os
from pathlib import Path

import pytest
from harness import REPOSITORY, stallwatch, train

REAL = Path(os.environ.get("STALLWATCH_TEST_TRACES", REPOSITORY.parent / "shared/traces"))
EXPECTED = json.loads((REAL / "expected.json").read_text()) if (REAL / "expected.json").exists() else {}
needs_real_traces = pytest.mark.skipif(not EXPECTED, reason=f"the real GPU traces are not in {REAL}")

PROFILED = """
from torch.profiler import profile, schedule

class Slow(Dataset):
    def __len__(self):
        return 8
    def __getitem__(self, index):
        time.sleep(0.2)
        return torch.ones(8)

def scan(x):
    return sum(x[:, t] for t in range(200))

model = mlp(8)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
with profile(schedule=schedule(wait=1, warmup=1, active=5), with_stack=True) as profiler:
    for x in DataLoader(Slow()):
        update(model, optimizer, x)
        profiler.step()
        if profiler.step_num == 7:
            break
profiler.export_chrome_trace("starved.json.gz")

weights = torch.ones(2000, 1000, requires_grad=True)
with profile(with_stack=True) as profiler:
    for _ in range(4):
        scan(weights).sum().backward()
profiler.export_chrome_trace("scan.json")
"""


def report(path, *options):
    return json.loads(stallwatch("report", "--json", *options, path).stdout)


def warnings(result):
    return [finding for finding in result["findings"] if finding["severity"] != "note"]


def finding_of(result, finding_id):
    (found,) = [finding for finding in result["findings"] if finding["id"] == finding_id]
    return found


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    return train(tmp_path_factory.mktemp("profiled"), PROFILED, watched=False).folder


@pytest.mark.xdist_group("profiled")
def test_a_slow_loader_is_found_in_a_profiler_trace(profiled):
    result = report(profiled / "starved.json.gz")
    (rank,) = result["ranks"]
    assert (rank["steps"], rank["device"], rank["gpu"]) == (5, "cpu", None)
    assert rank["phases_s"]["data"] >= 1.0
    assert all(rank["phases_s"][phase] > 0 for phase in ("forward", "backward", "optimizer"))
    starved = finding_of(result, "data-starved")
    assert starved["location"]["function"] == "__getitem__" and "the loader has no workers" in starved["notes"]


@pytest.mark.xdist_group("profiled")
def test_a_slow_backward_is_traced_to_its_forward_function(profiled):
    result = report(profiled / "scan.json")
    assert result["ranks"][0]["steps"] == 4
    slow = finding_of(result, "slow-backward")
    assert slow["location"]["file"] == "train.py" and "200 SelectBackward0 nodes" in slow["notes"][0]
    assert "aten::select" in stallwatch("report", profiled / "scan.json").stdout


@pytest.mark.xdist_group("profiled")
def test_a_profiler_trace_can_come_through_a_pipe(profiled):
    done = stallwatch("report", "--json", "/dev/stdin", input=(profiled / "scan.json").read_text())
    assert json.loads(done.stdout)["ranks"] == report(profiled / "scan.json")["ranks"]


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


@needs_real_traces
def test_diff_of_real_traces_finds_that_workers_helped():
    text = stallwatch("diff", REAL / "tb-resnet50-workers0-span1", REAL / "tb-resnet50-workers4-span1").stdout
    (data,) = (line for line in text.splitlines() if line.startswith("  data "))
    assert data.endswith("faster")
    assert "only in A: warning[data-starved]" in text
