"""The guard that the harness gives every job, in job_site/."""

from gpu_job import GPU_STEP
from harness import train


def test_a_job_may_end_before_autograd_has_freed_its_last_graph(tmp_path):
    """Without job_site/sitecustomize.py, PyTorch aborts this job, watched or not."""
    script = """
        import ctypes
        step().item()
        # On one core, autograd's thread now runs only while the main thread sleeps.
        core = {min(os.sched_getaffinity(0))}
        for thread in map(int, os.listdir("/proc/self/task")):
            os.sched_setaffinity(thread, core)
            if open(f"/proc/self/task/{thread}/comm").read().startswith("pt_autograd"):
                os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))

        class GivesUpTheGilAtExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        last = GivesUpTheGilAtExit()
        # The main thread keeps the GIL from here to the exit. So autograd's thread, which needs it to free the graph,
        # can first have it when Python is shutting down.
        sleep_with_the_gil = ctypes.PyDLL(None).usleep
        sys.setswitchinterval(100)
        step()
        sleep_with_the_gil(20_000)
    """
    run = train(tmp_path, GPU_STEP, script, gpu={}, status=None)
    assert run.process.returncode == 0, run.stderr
