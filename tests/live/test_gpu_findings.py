"""Each lasting slowness of a GPU job, and a look-alike of it that costs nothing."""

import pytest
from gpu_job import BUSY, GPU_MODEL, blind_spots, finding_ids, mode
from harness import train

LOOP = """
for _ in running(3):
    update(model, optimizer, x).item()
"""
# NVML is read once a second, and must say the same three times.
LONG_LOOP = LOOP.replace("running(3)", "running(6)")


def test_a_busy_gpu_with_an_item_each_step_is_healthy_and_timed_briefly(tmp_path):
    run = train(tmp_path, GPU_MODEL, LOOP, gpu=BUSY).assert_healthy()
    gpu = run.rank["gpu"]
    assert finding_ids(run) == []
    assert 0 < gpu["timed_steps"] < run.rank["steps"] / 2
    assert gpu["phases_s"]["backward"] == pytest.approx(0.06 * gpu["timed_steps"], rel=0.02)


@pytest.fixture(scope="module", params=["auto", "off"])
def look_alikes(request, tmp_path_factory):
    """A job with the outward signs of every finding, whose GPU is busy all the time."""
    script = """
        model, x = model.bfloat16(), x.bfloat16()
        for _ in running(5):
            optimizer.zero_grad()
            hidden = model(x)
            hidden = hidden * hidden.detach().cpu().max().cuda()
            for part in range(12):
                for _ in range(50):
                    hidden = hidden * 1.001
                hidden[0, 0].item()
            hidden.square().mean().backward()
            optimizer.step()
            torch.empty(32 << 20, device="cuda")
            torch.cuda.empty_cache()
    """
    gpu = {"kernel_us": "gemm=20000;MulFunctor=200", "tenant_mib": 8000, "tenant_percent": 0}
    gpu.update(throttle="power", slowdown=1.45)
    run = train(tmp_path_factory.mktemp("look-alikes"), GPU_MODEL, script, gpu=gpu, env=mode(request.param))
    assert (run.rank["gpu"] is None) == (request.param == "off") == ("STALLWATCH_GPU is off" in blind_spots(run))
    return run


def calls_in_step(run, name: str) -> float:
    return run.rank["calls"][name] / run.rank["steps"]


def test_many_syncs_behind_a_busy_gpu_are_no_host_sync(look_alikes):
    assert calls_in_step(look_alikes, "syncs") > 12 and "host-sync" not in finding_ids(look_alikes)


def test_many_long_kernels_are_not_launch_bound(look_alikes):
    assert calls_in_step(look_alikes, "launches") > 1000 and "launch-bound" not in finding_ids(look_alikes)


def test_a_free_that_waits_for_a_busy_gpu_is_no_thrash(look_alikes):
    assert calls_in_step(look_alikes, "frees") >= 1 and "allocator-thrash" not in finding_ids(look_alikes)


def test_a_cheap_trip_to_the_cpu_is_no_fallback(look_alikes):
    assert calls_in_step(look_alikes, "bytes_to_host") > 4096 and "cpu-fallback" not in finding_ids(look_alikes)


def test_bfloat16_with_hardware_for_it_is_not_slow(look_alikes):
    assert "BFloat16" in look_alikes.rank["launches"][0]["name"] and "slow-dtype" not in finding_ids(look_alikes)


def test_an_idle_tenant_and_a_card_at_its_own_power_limit_are_no_throttling(look_alikes):
    assert "NVML" not in blind_spots(look_alikes) and "gpu-throttled" not in finding_ids(look_alikes)


def test_a_backward_that_holds_the_wait_is_not_slow(look_alikes):
    assert "slow-backward" not in finding_ids(look_alikes.assert_healthy())


def test_a_model_left_on_the_cpu(tmp_path):
    script = """
        model, x = mlp(), torch.ones(256, 512)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    """
    run = train(tmp_path, script, LOOP.replace("running(3)", "running(2)"), gpu={})
    run.assert_first("cpu-fallback", "this machine has a GPU", "no kernel was launched")
    assert run.rank["device"] == "cpu"


@pytest.mark.long
def test_an_operator_that_hops_to_the_cpu(tmp_path):
    script = """
        basis, x = torch.ones(64, 4096), torch.ones(2048, 64, device="cuda")
        def smooth(hidden):
            on_host = hidden.cpu()
            spectrum = (on_host @ basis) @ basis.T  # culprit
            return spectrum.to(hidden.device)
        for _ in running(3):
            optimizer.zero_grad()
            smooth(model(x)).sum().backward()
            optimizer.step()
    """
    train(tmp_path, GPU_MODEL, script, gpu={}).assert_first("cpu-fallback", "an operator runs on the CPU", "512 KiB")


@pytest.mark.parametrize("gpu_mode", ["always", "off"])
def test_a_loop_of_tiny_kernels_is_launch_bound(tmp_path, gpu_mode):
    script = """
        for _ in running(3):
            optimizer.zero_grad()
            state = model(x)
            for _ in range(600):
                state = torch.tanh(state * 0.9)  # culprit
            state.sum().backward()
            optimizer.step()
    """
    run = train(tmp_path, GPU_MODEL, script, gpu={"launch_us": 4}, env=mode(gpu_mode))
    run.assert_first("launch-bound", "2,4", *(["idle"] if gpu_mode == "always" else []))


@pytest.mark.parametrize("gpu_mode", ["always", "off"])
def test_reading_values_one_by_one_is_host_sync(tmp_path, gpu_mode):
    script = """
        for _ in running(3):
            optimizer.zero_grad()
            scores = model(x).flatten()
            kept = [index for index in range(2000) if scores[index] > 0.5]  # culprit
            scores.sum().backward()
            optimizer.step()
    """
    train(tmp_path, GPU_MODEL, script, gpu={}, env=mode(gpu_mode)).assert_first("host-sync", "2,000")


def test_emptying_the_cache_each_step_is_allocator_thrash(tmp_path):
    script = """
        for _ in running(3):
            scratch = [torch.empty(8 << 20, device="cuda") for _ in range(6)]
            update(model, optimizer, x)
            del scratch
            torch.cuda.empty_cache()  # culprit
    """
    run = train(tmp_path, GPU_MODEL, script, gpu={"malloc_us": 3000}, env=mode("off"))
    run.assert_first("allocator-thrash", "empty_cache")


@pytest.mark.parametrize("gpu_mode", ["auto", "off"])
def test_bfloat16_without_hardware_is_slow_dtype(tmp_path, gpu_mode):
    script = """
        for _ in running(3):
            with torch.autocast("cuda", torch.bfloat16):
                update(model, optimizer, x).item()
    """
    run = train(tmp_path, GPU_MODEL, script, gpu={**BUSY, "capability": 7.5}, env=mode(gpu_mode))
    run.assert_first("slow-dtype", "bfloat16", "capability 7.5")


@pytest.mark.parametrize(
    "trouble, mentions",
    [
        ({"throttle": "thermal", "slowdown": 2}, ["705 of 1410 MHz", "heat"]),
        ({"throttle": "power", "slowdown": 1.7, "power_limit_w": 200}, ["the power cap", "nvidia-smi -pl 400"]),
        ({"tenant_mib": 4096}, ["1 other process", "50%", "4.0 GiB"]),
    ],
    ids=["heat", "lowered-limit", "tenant"],
)
def test_a_gpu_that_is_held_back_is_throttled(tmp_path, trouble, mentions):
    train(tmp_path, GPU_MODEL, LONG_LOOP, gpu={**BUSY, **trouble}).assert_first("gpu-throttled", *mentions)


def test_a_slow_backward_is_found_by_gpu_time_and_not_blamed_on_the_item(tmp_path):
    script = """
        for _ in running(5):
            optimizer.zero_grad()
            hidden = model(x)
            hidden = nn.functional.softplus(hidden)  # culprit
            loss = hidden.square().mean()
            loss.backward()
            optimizer.step()
            loss.item()
    """
    run = train(tmp_path, GPU_MODEL, script, gpu={"kernel_us": "gemm=5000;softplus_backward=50000"})
    run.assert_first("slow-backward", "on the GPU", "softplus_backward", "SoftplusBackward0")
    assert finding_ids(run) == ["slow-backward"]


@pytest.mark.long
def test_launch_blocking_that_was_left_on(tmp_path):
    run = train(tmp_path, GPU_MODEL, LOOP, gpu=BUSY, env={"CUDA_LAUNCH_BLOCKING": 1})
    run.assert_first("debug-mode", "CUDA_LAUNCH_BLOCKING")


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
    assert (run.assert_first("nonfinite-loss", "NaN")["first_step"], run.stdout) == (11, "0\n")
