"""Kernels that nvcc built run on the stand-in as their source says."""

import pytest
from fake_gpu_job import BARE, BUILD, MILLISECOND, Job, duration, needs_kernels

pytestmark = needs_kernels


def load(name):
    return f"kernels = CDLL('{BUILD.resolve()}/kernels/lib{name}.so')\n"


def test_one_kernel_spins_and_another_never_ends(tmp_path):
    script = """
        report(spin=[kernels.LaunchSpin(30, None), kernels.Synchronize()])
        report(endless=[kernels.LaunchEndless(None), cudart.cudaStreamQuery(None)])
    """
    job = Job(tmp_path, BARE, load("test_kernels"), script)
    assert job.values == {"spin": [0, 0], "endless": [0, 600]}
    assert duration(job.kernel("SpinKernel")) == 30 * MILLISECOND
    assert job.entries("hang", "EndlessKernel")


@pytest.mark.parametrize(("fault", "code"), [("IllegalAddress", 700), ("Trap", 719)])
def test_a_fault_surfaces_after_its_launch(tmp_path, fault, code):
    script = f"report(results=[kernels.Launch{fault}(None), kernels.Synchronize()])"
    assert Job(tmp_path, BARE, load("test_kernels"), script)["results"] == [0, code]


@pytest.mark.parametrize(("capability", "code"), [("7.5", 0), ("8.0", 209)])
def test_code_for_one_architecture_runs_only_there(tmp_path, capability, code):
    script = "report(result=kernels.LaunchSpin(1, None))"
    assert Job(tmp_path, BARE, load("test_kernels_sm75"), script, capability=capability)["result"] == code
