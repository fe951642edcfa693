import os

import pytest
from harness import train

LOOP = """
class Samples(Dataset):
    def __len__(self):
        return %d

    def __getitem__(self, index):
        fetch()
        return torch.ones(64)

if __name__ == "__main__":
    model = mlp(64)
    model.register_forward_hook(lambda *_: compute(%s))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    loader = DataLoader(Samples(), %s)
    for epoch in range(%d):
        for x in loader:
            update(model, optimizer, x)
"""

COMPUTE = """
def compute(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
"""


def run_loader(folder, fetch, batches=40, step_s=0.02, options="", epochs=1, **run_options):
    return train(folder, COMPUTE, fetch, LOOP % (batches, step_s, options, epochs), **run_options)


@pytest.mark.parametrize("start", [pytest.param("fork", marks=pytest.mark.versions), "spawn"])
def test_names_the_line_inside_the_worker(tmp_path, start):
    fetch = "def fetch():\n    time.sleep(0.25)  # culprit\n"
    run = run_loader(tmp_path, fetch, batches=20, options=f"num_workers=1, multiprocessing_context='{start}'")
    run.assert_first("data-starved", "sleeps or waits", "num_workers=", "an epoch would take")
    assert run.rank["steps"] == 20


@pytest.mark.long
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs a spare core")
def test_too_few_workers(tmp_path):
    fetch = "def fetch():\n    sum(range(3_000_000))  # culprit\n"
    run_loader(tmp_path, fetch, batches=80).assert_first("data-starved", "too few workers", "set `num_workers=")


@pytest.mark.long
def test_more_workers_are_not_advised_without_cores_for_them(tmp_path):
    fetch = (
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\ndef fetch():\n    sum(range(3_000_000))  # culprit\n"
    )
    finding = run_loader(tmp_path, fetch, batches=80).assert_first("data-starved", "no core is spare")
    assert "set `num_workers" not in finding["help"]


@pytest.mark.long
def test_slow_storage(tmp_path):
    """A pipe that fills slowly stands in for a network file system."""
    fetch = """
        import subprocess
        disk = subprocess.Popen(["sh", "-c", "while sleep 0.1; do echo; done"], stdout=subprocess.PIPE).stdout
        def fetch():
            os.read(disk.fileno(), 1 << 20), os.read(disk.fileno(), 1)  # culprit
    """
    run_loader(tmp_path, fetch, batches=25, options="num_workers=1").assert_first("data-starved", "waits for storage")


SLOW_START = "def fetch():\n    pass\ndef start(_):\n    time.sleep(0.7)\n"


@pytest.mark.long
def test_worker_start_up_in_every_epoch(tmp_path):
    run = run_loader(tmp_path, SLOW_START, batches=8, options="num_workers=1, worker_init_fn=start", epochs=6)
    run.assert_first("data-starved", "workers to start", "persistent_workers=True")


# On a crowded virtual machine, handing a batch over takes several milliseconds. That must stay a small share.
LONG_STEP_S = 0.08


@pytest.mark.long
def test_persistent_workers_start_once(tmp_path):
    options = "num_workers=1, worker_init_fn=start, persistent_workers=True"
    run_loader(tmp_path, SLOW_START, batches=10, step_s=LONG_STEP_S, options=options, epochs=6).assert_healthy()


def test_slow_samples_that_workers_hide_are_healthy(tmp_path):
    fetch = f"def fetch():\n    time.sleep({LONG_STEP_S})\n"
    run_loader(tmp_path, fetch, batches=50, step_s=LONG_STEP_S, options="num_workers=2").assert_healthy()
