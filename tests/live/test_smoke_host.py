"""Alerts from end to end, while the job runs. Each fault costs over ten times what its rule asks for."""

from harness import PATIENCE_S, Run
from recorded import SMALL_JOB


def alert(run, finding_id) -> dict:
    run.wait_for(f"[{finding_id}]").kill()
    return next(finding for finding in run.report["findings"] if finding["id"] == finding_id)


def test_a_loader_that_sleeps(tmp_path):
    script = """
        class Samples(Dataset):
            def __len__(self):
                return 10**6

            def __getitem__(self, index):
                time.sleep(0.3)
                return x

        for batch in DataLoader(Samples(), batch_size=None, num_workers=1):
            step(batch)
    """
    with Run(tmp_path, SMALL_JOB, script) as run:
        assert alert(run, "data-starved")["location"]["source"] == "time.sleep(0.3)"


def test_a_hook_that_sleeps_in_backward(tmp_path):
    script = """
        def inspect(gradient):
            time.sleep(0.3)

        model[0].weight.register_hook(inspect)
        while True:
            step()
    """
    with Run(tmp_path, SMALL_JOB, script) as run:
        assert alert(run, "slow-backward")["location"]["source"] == "time.sleep(0.3)"


def test_the_summary_comes_before_the_process_ends(tmp_path):
    """The job waits a second for it, and the collector needs some milliseconds."""
    with Run(tmp_path, SMALL_JOB, "for _ in range(12):\n    step()") as run:
        run.process.wait(PATIENCE_S)
        assert "12 steps in" in run.stderr
