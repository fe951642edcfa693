"""CUPTI loses records, hands them back late, and before 13.0 Update 1 may deadlock as it is switched off."""

import pytest
from gpu_job import GPU_MODEL, GPU_STEP, LOGGED, blind_spots, errors, mode, truth
from harness import Run, train
from recorded import Recorded, phase_ns, wait_for_records

SLOW = {**LOGGED, "kernel_us": "gemm=20000"}
STEPS = """
    for _ in range(12):
        update(model, optimizer, x).item()
"""
# The sleep is so long that a window is cheap however slow the machine is, and its steps seem no slower for it.
UNTIL_ENOUGH = """
    while not os.path.exists("enough of windows"):
        step().item()
        time.sleep(0.05)
"""


def timed_steps(recorded: Recorded) -> list:
    return [step for step in recorded.all("gpu_step") if not step.from_marks and step.kernels > 0]


def assert_whole(steps: list):
    assert len({step.kernels for step in steps}) == 1
    assert [step.busy_ns for step in steps] == pytest.approx([100e6] * len(steps), rel=0.01)


@pytest.mark.parametrize("loss", ["cupti_zero", "cupti_invalid", "cupti_drop"])
def test_a_lost_record_costs_the_detail_of_some_steps_and_later_ones_are_timed(tmp_path, loss):
    # A whole buffer may be lost, and how many steps that holds depends on when it happens to be fetched.
    with Run(tmp_path, GPU_STEP, UNTIL_ENOUGH, gpu={**SLOW, loss: "gemm@8"}, env=mode("always")) as run:
        wait_for_records(run, "windows", lambda seen: len(timed_steps(seen)) >= 5)
        run.finish()
    steps = timed_steps(Recorded(run))
    assert_whole(steps)
    assert not {2, 3} <= {step.step for step in steps} and steps[-1].step == run.rank["steps"]
    assert "CUPTI lost records" in blind_spots(run) and errors(run) == []


@pytest.mark.parametrize("state", ["late", "keeps"])
def test_buffers_that_come_back_late_or_never_cost_nothing(tmp_path, state):
    run = train(tmp_path, GPU_MODEL, STEPS, gpu={**SLOW, "cupti": state}, env=mode("always"))
    steps = timed_steps(Recorded(run))
    assert_whole(steps)
    assert [step.step for step in steps][:10] == list(range(2, 12))


def test_an_old_cupti_gets_one_window_which_closes_while_the_gpu_idles(tmp_path):
    def has_marks_after_window(seen):
        marked = [step.step for step in seen.all("gpu_step") if step.from_marks]
        has_closed = any("only once" in each.what for each in seen.all("blind_spot"))
        return has_closed and marked and timed_steps(seen) and marked[-1] > timed_steps(seen)[-1].step + 1

    with Run(tmp_path, GPU_STEP, UNTIL_ENOUGH, gpu={**SLOW, "cupti_version": 26}) as run:
        wait_for_records(run, "windows", has_marks_after_window)
        run.finish()
    assert [each["name"] for each in truth(run, "cupti") if each["name"] != "flush"] == ["disable"]
    assert_whole(timed_steps(Recorded(run)))


def test_a_profiler_that_reaches_cupti_from_python_is_given_way_to(tmp_path):
    (tmp_path / "cupti.py").write_text("")
    script = """
        for number in range(12):
            if number == 6:
                import cupti
            update(model, optimizer, x).item()
    """
    run = train(tmp_path, GPU_MODEL, script, gpu=SLOW, env=mode("always"))
    assert "a profiler took over CUPTI" in blind_spots(run)
    assert max(step.step for step in timed_steps(Recorded(run))) <= 6


def test_a_steps_last_kernel_is_awaited_though_it_is_the_first_in_its_buffer(tmp_path):
    script = """
        for _ in range(5):
            model(x).sum().backward()
            torch.cuda.synchronize()
            time.sleep(0.15)  # The shim fetches the buffers meanwhile.
            optimizer.step()
        torch.cuda.synchronize()
    """
    run = train(tmp_path, GPU_MODEL, script, gpu={"kernel_us": "multi_tensor=200000"}, env=mode("always"))
    steps = timed_steps(Recorded(run))
    assert [round(phase_ns(step, "PHASE_OPTIMIZER") / 1e6) for step in steps] == [200] * 4


def test_auto_leaves_cupti_alone_where_the_gpu_is_behind_for_only_a_part_of_each_step(tmp_path):
    # As in a ResNet's backward pass, the GPU keeps up with many small kernels and falls behind on a last large one.
    script = """
        end = time.monotonic() + 4
        while time.monotonic() < end:
            loss = model(x).sum()
            for _ in range(1000):
                loss.detach().add_(0)
            x.cumsum(1)
            loss.backward()
            optimizer.step()
            loss.item()
    """
    run = train(tmp_path, GPU_MODEL, script, gpu={"kernel_us": "scan=30000", "launch_us": 20})
    assert run.rank["gpu"] is None and "kernel times are unknown" in blind_spots(run)
