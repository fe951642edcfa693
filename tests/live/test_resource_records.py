"""The collector sees a rank's descriptors and its workers' cores. The verdicts are in tests/replay."""

import os

import pytest
from harness import train
from observed_job import ObservedJob
from recorded import Recorded


def test_open_descriptors_are_counted_against_their_limit(tmp_path):
    script = """
        import resource
        epoch()
        resource.setrlimit(resource.RLIMIT_NOFILE, (500, 500))
        files = [open(os.devnull) for _ in range(300)]
        rest("open")
        files.clear()
        rest("closed")
    """
    with ObservedJob(tmp_path, script) as job:
        pulse = job.await_pulse_in("open", lambda pulse: pulse.open_descriptors > 300)
        assert pulse.open_descriptors < pulse.descriptor_limit == 500
        job.await_pulse_in("closed", lambda pulse: 0 < pulse.open_descriptors < 200)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_the_cores_of_all_loader_workers_are_counted_once(tmp_path):
    script = """
        cores = sorted(os.sched_getaffinity(0))
        epoch()
        for stage, stride in [("shared", 0), ("apart", 1)]:
            bind = lambda worker: os.sched_setaffinity(0, [cores[worker * stride]])
            batches = iter(DataLoader(x, num_workers=2, worker_init_fn=bind, multiprocessing_context="fork"))
            next(batches), next(batches)
            rest(stage)
            del batches
    """
    with ObservedJob(tmp_path, script) as job:
        job.await_pulse_in("shared", lambda pulse: pulse.worker_cores == 1)
        job.await_pulse_in("apart", lambda pulse: pulse.worker_cores == 2)


def test_the_time_in_which_backward_has_the_only_core_is_no_wait_for_one(tmp_path):
    script = """
        model = nn.Sequential(*[nn.Linear(8, 8) for _ in range(100)]).cuda()
        x = torch.ones(8, 8, device="cuda")
        model(x).sum().backward()
        core = {min(os.sched_getaffinity(0))}
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), core)
        for _ in range(500):
            model(x).sum().backward()
    """
    run = train(tmp_path, script, gpu={})
    first, *rest = [record for record in Recorded(run).records if record.pulse.gpu_calls]
    # On one core, running and waiting add up to no more than the time that passed, however busy the machine is.
    running_or_waiting_ns = sum(record.pulse.cpu_ns + record.pulse.run_queue_ns for record in rest)
    assert 0 < running_or_waiting_ns < 1.1 * (rest[-1].time_ns - first.time_ns)
