"""Traces that the PyTorch profiler makes here, of faults that take at least ten times as long as the rest."""

import json

import pytest
from harness import stallwatch, train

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
