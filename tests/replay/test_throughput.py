"""`stallwatch diff` on runs whose steps hold different work, as JSON, and as a gate."""

import json
import random

import pytest
from harness import stallwatch
from made_up import MadeUpRun


@pytest.fixture
def made_up(tmp_path_factory):
    """Makes a run whose steps take as long as its modules do together, give or take `spread`."""
    jitter = random.Random(0)

    def make(samples=32, steps=200, spread=0.02, version="1.0", rows=0, **module_ms):
        module_ms = module_ms or {"body": 8, "head": 2}
        run = MadeUpRun()
        for _ in range(steps):
            run.step(forward=sum(module_ms.values()) * jitter.uniform(1 - spread, 1 + spread))
        for each in samples if isinstance(samples, list) else [samples]:
            run.work(each, module_ms, rows)
        run.add(libraries={"libraries": [{"name": b"timm", "version": version.encode()}, {"name": b"numpy"}]})
        return run.save(tmp_path_factory.mktemp("run") / "trace.swt")

    return make


def test_a_larger_batch_is_judged_by_samples_a_second(made_up):
    lines = stallwatch("diff", made_up(), made_up(samples=256)).stdout.splitlines()
    assert lines[0] == "Verdict: B does 8.00x the samples a second of A, with 8x as many in a step"
    assert "no change in step time beyond the noise" in lines[1]
    assert ["inputs", "float32[32,", "8]", "float32[256,", "8]"] in [line.split() for line in lines]


def test_twice_the_batch_in_twice_the_time_is_no_change(made_up):
    verdict = stallwatch("diff", made_up(), made_up(samples=64, body=16, head=4)).stdout.splitlines()[0]
    assert verdict.endswith("with 2x as many in a step; that rate is the same within the noise")


def test_the_same_tokens_in_longer_rows_are_the_same_work(made_up):
    verdict = stallwatch("diff", "--fail-on", "5", made_up(rows=512), made_up(samples=8, rows=512)).stdout
    assert verdict.startswith("Verdict: no change in step time beyond the noise")


def test_batches_that_vary_are_compared_by_their_steps(made_up):
    before, after = made_up(samples=[64, 32, 64]), made_up(samples=[4, 8, 4])
    assert stallwatch("diff", "--fail-on", "5", before, after).stdout.startswith("Verdict: no change in step time")
    assert "or other shapes, about " in stallwatch("report", before).stdout


def test_ranks_with_uneven_batches_each_count_with_their_own(made_up, tmp_path):
    run = MadeUpRun()
    for rank, samples in enumerate([32, 64]):
        run.begin_rank(rank, 2)
        for _ in range(200):
            run.step(forward=10)
        run.work(samples, {"body": 10})
    changes = json.loads(stallwatch("diff", "--json", made_up(), run.save(tmp_path / "trace.swt")).stdout)
    assert changes["throughput"]["work_factor"] == 3


def test_modules_that_compiled_code_hides_have_not_become_free(made_up, tmp_path):
    run = MadeUpRun()
    for _ in range(200):
        run.step(forward=5)
    run.work(32, {"body": 5})
    run.records[-1]["work"]["calls"][0]["module"] = 1
    changes = json.loads(stallwatch("diff", "--json", made_up(), run.save(tmp_path / "trace.swt")).stdout)
    assert [module["name"] for module in changes["modules"]] == ["Net"]


def test_json_names_the_module_and_the_library_that_changed(made_up):
    changes = json.loads(stallwatch("diff", "--json", made_up(), made_up(version="1.1", body=8, head=12)).stdout)
    assert changes["throughput"] == {
        "unit": "samples",
        "gain": pytest.approx(0.5, rel=0.01),
        "work_factor": 1,
        "beyond_noise": True,
    }
    assert sorted(module["name"] for module in changes["modules"]) == ["Net", "head"]
    assert changes["libraries"] == {"timm": {"a": "1.0", "b": "1.1"}}
    assert (changes["work"]["b"]["samples"], changes["work"]["b"]["parameters"]) == (32, 2000)


@pytest.mark.parametrize(
    ("after", "limit", "status"),
    [
        ({"body": 12}, "10", 1),
        ({"body": 12}, "25%", 0),
        ({"body": 5}, "0", 0),
        ({"body": 10.1}, "0", 0),
        ({"body": 40, "samples": 256}, "5", 0),
        ({"body": 5, "samples": 8}, "5", 1),
        ({"body": 12, "steps": 2}, "5", 2),
        ({"body": 13, "steps": 6, "spread": 0.5}, "5", 2),
    ],
)
def test_fail_on_holds_the_time_for_the_same_work_to_a_limit(made_up, after, limit, status):
    done = stallwatch("diff", "--fail-on", limit, made_up(), made_up(**after), check=False)
    assert (done.returncode, done.stdout[:8], bool(done.stderr)) == (status, "Verdict:", status == 2)


@pytest.mark.parametrize("limit", ["", "warning", "-5", "nan", "5%%"])
def test_a_limit_that_is_no_percentage_is_refused(made_up, limit):
    run = made_up()
    done = stallwatch("diff", "--fail-on", limit, run, run, check=False)
    assert (done.returncode, done.stdout) == (2, "") and "is not a percentage" in done.stderr


def test_a_modules_name_stays_text(made_up):
    run = made_up(**{"<script>\x1b[2J": 10})
    for form in [[], ["--markdown"], ["--json"], ["--html", "-"]]:
        output = stallwatch("report", *form, run).stdout
        assert "script" in output and "\x1b" not in output
    assert "<script>" not in output
