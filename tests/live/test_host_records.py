"""The records that the findings about the host rest on. The verdicts on such records are in tests/replay."""

import os

import pytest
from harness import Run, need, train
from recorded import SMALL_JOB, Recorded, enum_name, phase_ns, total, wait_for_records

MIB = 64


@pytest.mark.versions
def test_garbage_collection_anomaly_mode_and_failed_imports_get_their_lines(tmp_path):
    script = """
        import gc
        try:
            from fast_recurrence_cuda import recur
        except ImportError:
            pass
        step(), step()
        gc.collect()
        torch.autograd.set_detect_anomaly(True)
        for _ in wanted("anomalies"):
            step()
        torch.autograd.set_detect_anomaly(False)
        for _ in wanted("no anomalies"):
            step()
    """
    with Run(tmp_path, SMALL_JOB, script) as run:
        wait_for_records(run, "anomalies", lambda seen: any(status.anomaly_mode for status in seen.all("status")))
        wait_for_records(run, "no anomalies", lambda seen: not seen.all("status")[-1].anomaly_mode)
        seen = Recorded(run.finish())
    lines = {seen.line(status.anomaly_stack) for status in seen.all("status") if status.anomaly_mode}
    assert lines == {"torch.autograd.set_detect_anomaly(True)"}
    assert "gc.collect()" in {
        seen.line(wait.stack) for wait in seen.all("wait") if enum_name(wait, "kind") == "WAIT_GC"
    }
    assert run.rank["waits_s"]["other"]["gc"] > 0
    (failed,) = [each for each in seen.all("failed_import") if each.module == b"fast_recurrence_cuda"]
    assert failed.place.source.strip() == b"from fast_recurrence_cuda import recur"


@pytest.mark.versions
def test_compiling_again_is_timed_and_names_the_guard_that_failed(tmp_path):
    need("compile")
    script = """
        model = torch.compile(model, backend="aot_eager", dynamic=False)
        for rows in [8, 8, 7, 7, 6, 6]:
            step(x[:rows].clone())
        for _ in wanted("guards"):
            step()
    """
    with Run(tmp_path, SMALL_JOB, script) as run:
        failures = wait_for_records(run, "guards", lambda seen: seen.all("guard_failure"))
        seen = Recorded(run.finish())
    assert b"size mismatch" in failures[-1].reason
    assert min(phase_ns(step, "PHASE_COMPILE") for step in seen.steps[0:6:2]) > 0


def test_threads_affinity_and_the_wait_for_a_core(tmp_path):
    script = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        torch.set_num_threads(4)
        for _ in wanted("crowding"):
            step(torch.ones(4096, 16))
    """

    def is_crowded(seen):
        return seen.all("status") and any(pulse.run_queue_ns and pulse.cpu_ns for pulse in seen.all("pulse"))

    with Run(tmp_path, SMALL_JOB, script) as run:
        wait_for_records(run, "crowding", is_crowded)
        seen = Recorded(run.finish())
    process = seen.all("process_info")[-1]
    assert (process.affinity_cores, process.machine_cores) == (1, os.cpu_count()) and 0 < process.cores <= 1
    assert seen.all("status")[-1].torch_threads == 4


def test_the_memory_of_the_training_process_and_of_its_worker(tmp_path):
    script = f"""
        class Caching(Dataset):
            def __len__(self):
                return 10**9

            def __getitem__(self, index):
                if not kept and os.path.exists("enough of the start"):
                    kept.append(torch.ones({MIB} << 19))
                return x

        kept = []
        batches = iter(DataLoader(Caching(), batch_size=None, num_workers=1))
        for stage in ["the start", "the worker", "the trainer"]:
            for _ in wanted(stage):
                step(next(batches))
            if stage == "the worker":
                own = torch.ones({MIB} << 19)
    """

    def last_pulse(condition):
        return lambda seen: next((pulse for pulse in seen.all("pulse")[-1:] if condition(pulse)), None)

    # Each process keeps twice as much as the test waits for.
    with Run(tmp_path, SMALL_JOB, script) as run:
        first = wait_for_records(run, "the start", last_pulse(lambda pulse: pulse.worker_memory_mib))
        second = wait_for_records(
            run, "the worker", last_pulse(lambda pulse: pulse.worker_memory_mib >= first.worker_memory_mib + MIB)
        )
        wait_for_records(run, "the trainer", last_pulse(lambda pulse: pulse.memory_mib >= second.memory_mib + MIB))
        run.finish()
    assert second.available_mib > 0


@pytest.mark.versions
def test_only_the_scripts_own_question_for_a_gpu_is_held_against_it(tmp_path):
    need("cuda_build")
    if os.path.exists("/dev/nvidiactl"):
        pytest.skip("needs a machine without a GPU")
    question = "device = 'cuda' if torch.cuda.is_available() else 'cpu'"
    script = f"print(torch.cuda.is_available())\n{question}\nfor _ in range(10): step()\n"
    run = train(tmp_path / "asks", SMALL_JOB, script, gpu=False)
    (finding,) = [finding for finding in run.warnings if finding["id"] == "cpu-fallback"]
    assert finding["location"]["source"] == question
    assert Recorded(train(tmp_path / "hidden", SMALL_JOB, script, gpu=None)).all("cuda_query") == []


def test_a_large_graph_that_backward_does_not_go_through_is_counted(tmp_path):
    script = """
        for number in range(20):
            step()
            for _ in range(2000 * (number == 10)):
                model(x)
    """
    steps = Recorded(train(tmp_path, SMALL_JOB, script)).steps
    assert [total(step, "COUNTER_LARGE_GRAPHS") for step in steps[1:]] == [0] * 10 + [1] + [0] * 8


@pytest.mark.versions
def test_a_suspect_backward_pass_is_profiled_by_node_and_line(tmp_path):
    """The hook's sleep makes backward hundreds of times as long as forward, so the collector asks for a profile."""
    script = """
        for _ in wanted("nodes"):
            gates = model(x)
            gates.register_hook(lambda _: time.sleep(0.3))
            first = gates[0] + gates[1] + gates[2]
            first.sum().backward()
    """
    with Run(tmp_path, SMALL_JOB, script) as run:
        profile = wait_for_records(run, "nodes", lambda seen: seen.all("node_profile"))[0]
        seen = Recorded(run.finish())
    selects = [group for group in profile.groups if group.name == b"SelectBackward0"]
    assert {seen.line(group.stack) for group in selects} == {"first = gates[0] + gates[1] + gates[2]"}
    assert sum(group.count for group in selects) == 3
    assert profile.backward_ns >= 0.3e9
