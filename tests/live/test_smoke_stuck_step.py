"""A hang is alerted from end to end, with the default threshold. The job hangs for good, so no pace can hide it."""

from harmless import DEFINITIONS
from harness import Run


def test_a_lock_that_a_forked_worker_has_inherited(tmp_path):
    script = """
        import threading
        lock = threading.Lock()

        class Samples(Dataset):
            def __len__(self):
                return 100

            def __getitem__(self, index):
                if index == 20:
                    lock.acquire()  # culprit
                return x

        with lock:
            batches = iter(DataLoader(Samples(), batch_size=None, num_workers=2, multiprocessing_context="fork"))
        for batch in batches:
            step(batch)
    """
    with Run(tmp_path, DEFINITIONS, script) as run:
        run.wait_for("error[stuck-step]")
    run.assert_first("stuck-step", "in data", "forked", "native frames")
    assert run.rank["steps"] == 20
    assert "process-died" not in run.alerts, "the kill that ended the job is no finding of its own"
