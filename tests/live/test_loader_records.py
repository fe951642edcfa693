"""What is seen of a DataLoader and inside its workers. The verdicts are in tests/replay/data-starved."""

import pytest
from harness import Run, train
from recorded import SMALL_JOB, Recorded, enum_name, wait_for_records

SLOW_SAMPLES = """
import threading

class Samples(Dataset):
    def __len__(self):
        return 10**9

    def __getitem__(self, index):
        time.sleep(0.1)
        reader, writer = os.pipe()
        threading.Timer(0.1, os.close, [writer]).start()
        os.read(reader, 1)
        os.close(reader)
        sum(range(10**6))
        return x

if __name__ == "__main__":
    loader = DataLoader(Samples(), batch_size=None, num_workers=1, multiprocessing_context="%s")
    for _, batch in zip(wanted("samples"), loader):
        step(batch)
"""
IN_THE_WORKER = {
    ("time.sleep(0.1)", "WAIT_SLEEP", "THREAD_SLEEPING"),
    ("os.read(reader, 1)", "WAIT_IO", "THREAD_SLEEPING"),
    ("sum(range(10**6))", "WAIT_NONE", "THREAD_RUNNING"),
}


@pytest.mark.parametrize("start", [pytest.param("fork", marks=pytest.mark.versions), "spawn"])
def test_a_worker_is_sampled_with_its_line_its_wait_and_its_state(tmp_path, start):
    def has_seen_it_all(seen):
        roles = {each.process: enum_name(each.process_info, "role") for each in seen.records if each.process_info.pid}
        samples = [each.sample for each in seen.records if each.sample.stack and roles.get(each.process) == "WORKER"]
        found = {(seen.line(each.stack), enum_name(each, "wait"), enum_name(each, "state")) for each in samples}
        return found >= IN_THE_WORKER and "PHASE_DATA" in {enum_name(each, "phase") for each in samples}

    with Run(tmp_path, SMALL_JOB, SLOW_SAMPLES % start) as run:
        wait_for_records(run, "samples", has_seen_it_all)
        seen = Recorded(run.finish())
    assert {(loader.batches, loader.workers) for loader in seen.all("loader")} == {(10**9, 1)}
    assert run.rank["steps"] > 0


def test_persistent_workers_are_started_once_and_others_in_every_epoch(tmp_path):
    script = """
        for persistent in [False, True]:
            loader = DataLoader([x] * 4, batch_size=None, num_workers=1, persistent_workers=persistent)
            for _ in range(3):
                for batch in loader:
                    step(batch)
    """
    seen = Recorded(train(tmp_path, SMALL_JOB, script))
    assert {seen.line(loader.stack) for loader in seen.all("loader")} == {"for batch in loader:"}
    assert len({process.pid for process in seen.all("process_info") if enum_name(process, "role") == "WORKER"}) == 4


def test_the_start_of_a_loader_is_charged_to_the_first_step_of_its_epoch(tmp_path):
    script = """
        loader = DataLoader([x] * 4, batch_size=None, num_workers=1)
        for _ in wanted("starts"):
            for batch in loader:
                step(batch)
    """
    with Run(tmp_path, SMALL_JOB, script) as run:
        # Only a stack sample shows that a loader is starting, and it may miss any one start.
        wait_for_records(run, "starts", lambda seen: any(step.loader_start_ns for step in seen.steps[1:]))
        steps = Recorded(run.finish()).steps
    assert {index % 4 for index, step in enumerate(steps) if step.loader_start_ns} == {0}
