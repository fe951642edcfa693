"""What the collector asks of a GPU job or reads beside it: NVML, kernel times, profiles, switches and the loss."""

from gpu_job import BUSY, GPU_MODEL, GPU_STEP, blind_spots, errors, mode
from harness import Run, train
from recorded import Recorded, wait_for_records

# The stand-in spins while the host waits for it, so these jobs end as soon as they have shown their records.
ENDLESS = """
while True:
    step().item()
"""


def test_nvml_gives_the_clock_the_power_limit_and_the_tenants(tmp_path):
    gpu = {"capability": 7.5, "throttle": "thermal", "slowdown": 2, "power_limit_w": 200, "tenant_mib": 4096}

    def reading(recorded):
        states = [each for each in recorded.all("gpu_state") if each.throttle_reasons and each.other_processes]
        return states and (states[-1], recorded.all("gpu_device"))

    with Run(tmp_path, GPU_STEP, ENDLESS, gpu={**BUSY, **gpu}) as run:
        state, devices = wait_for_records(run, "NVML", reading)
    assert (state.clock_mhz, state.top_clock_mhz) == (705, 1410)
    assert (state.power_limit_w, state.default_power_limit_w) == (200, 400)
    assert (state.other_processes, state.other_mib, state.other_utilisation_percent) == (1, 4096, 50)
    assert {device.capability for device in devices} == {75} and len({device.uuid for device in devices}) == 2


def test_auto_takes_kernel_times_and_stops_for_good_once_cupti_has_slowed_the_steps(tmp_path):
    # With CUPTI on, a step takes many times its 60 ms.
    with Run(tmp_path, GPU_STEP, ENDLESS, gpu={"kernel_us": "gemm=12000", "cupti_launch_us": 60000}) as run:

        def has_stopped(recorded):
            spots = [spot.what for spot in recorded.all("blind_spot")]
            return recorded.all("gpu_step") and any("steps became slower" in spot for spot in spots)

        wait_for_records(run, "kernel times", has_stopped)


def test_a_profile_of_a_slow_backward_names_the_kernels_of_each_node(tmp_path):
    script = """
        while True:
            hidden = nn.functional.softplus(model(x))
            hidden.sum().backward()
            torch.cuda.synchronize()
    """

    def profile(recorded):
        return recorded.all("node_profile") and recorded

    gpu = {"kernel_us": "gemm=1000;softplus_backward=300000"}
    with Run(tmp_path, GPU_STEP, script, gpu=gpu, env=mode("always")) as run:
        recorded = wait_for_records(run, "a profile", profile)
    (node,) = [group for group in recorded.all("node_profile")[0].groups if group.name == b"SoftplusBackward0"]
    names = {kernel.id: kernel.name for kernel in recorded.all("kernel_name")}
    assert [b"softplus_backward" in names[kernel] for kernel in node.kernels] == [True]
    assert recorded.line(node.stack) == "hidden = nn.functional.softplus(model(x))"


def test_a_nan_loss_is_seen_where_the_job_reads_it_and_a_weight_that_it_reads_can_still_be_swapped(tmp_path):
    script = """
        import weakref
        scale = nn.Parameter(torch.ones((), device="cuda"))
        scale.item()
        print(weakref.getweakrefcount(scale))
        for step in range(30):
            loss = model(x).sum().view(())
            loss.data = torch.tensor(float("nan") if step >= 10 else 1.0).cuda()  # the stand-in computes nothing
            loss.item()
            loss.backward()
            optimizer.step()
    """
    run = train(tmp_path, GPU_MODEL, script, gpu={})
    assert [(error["id"], error["first_step"]) for error in errors(run)] == [("nonfinite-loss", 11)]
    assert run.stdout == "0\n"


def test_an_unused_gpu_and_the_switches_of_a_job_are_recorded(tmp_path):
    script = """
        assert torch.cuda.is_available()
        for _ in range(3):
            mlp(8)(torch.ones(8)).sum().backward()
    """
    run = train(tmp_path, script, gpu={}, env=mode("off", CUDA_LAUNCH_BLOCKING=1))
    recorded = Recorded(run)
    query = recorded.all("cuda_query")[0]
    assert (query.devices, recorded.line(query.stack)) == (2, "assert torch.cuda.is_available()")
    assert recorded.all("status")[-1].launch_blocking
    assert (run.rank["device"], run.rank["calls"]["launches"], run.rank["gpu"]) == ("cpu", 0, None)
    assert "NVML" not in blind_spots(run)
