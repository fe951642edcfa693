"""The step and its phases on the GPU's clock, held against the stand-in's own log."""

import pytest
from gpu_job import GPU_MODEL, LOGGED, blind_spots, errors, mode, truth
from harness import need, train
from recorded import Recorded

# The host needs about a millisecond for a step, and the GPU 100 ms for forward and 150 ms for backward. A starved
# host can only add idle time, so the tests ask for the time in which the GPU was busy, which it cannot raise.
SLOW = {**LOGGED, "kernel_us": "gemm=50000"}
STEP_S = 0.25
STEPS = 12


def marked_steps(run) -> list:
    return [step for step in Recorded(run).all("gpu_step") if step.from_marks]


def assert_paced_by_gpu(run):
    rank = run.rank
    assert (rank["pace"], errors(run)) == ("gpu", [])
    assert rank["step_s"] == pytest.approx(STEP_S, rel=0.02)
    assert (rank["split"]["forward"], rank["split"]["backward"]) == pytest.approx((0.4, 0.6), abs=0.03)


@pytest.mark.parametrize("gpu_mode", ["auto", "off"])
def test_a_loop_that_never_waits_has_the_gpus_step_and_split(tmp_path, gpu_mode):
    script = f"""
        torch.cuda._sleep(2_000_000_000)  # The GPU is more than a second behind before the first step.
        for _ in range({STEPS}):
            update(model, optimizer, x)
        torch.cuda.synchronize()
    """
    run = train(tmp_path, GPU_MODEL, script, gpu=SLOW, env=mode(gpu_mode))
    assert_paced_by_gpu(run)
    assert "the GPU sets the pace" in run.stderr
    # The job's own synchronisations are the only ones.
    assert len(truth(run, "sync", name="cudaDeviceSynchronize")) == 1
    assert [each for each in truth(run, "sync") if "Event" in each["name"]] == []


def test_a_model_on_a_stream_of_the_second_gpu_is_marked_there(tmp_path):
    script = f"""
        with torch.cuda.stream(torch.cuda.Stream("cuda:1")):
            model, x = mlp(64).to("cuda:1"), torch.ones(32, 64, device="cuda:1")
            optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
            for _ in range({STEPS}):
                update(model, optimizer, x)
        torch.cuda.synchronize("cuda:1")
    """
    run = train(tmp_path, script, gpu=SLOW, env=mode("off"))
    assert_paced_by_gpu(run)
    assert {event["device"] for event in truth(run, "event")} == {1}


# The second GPU is idle only at its first mark, so a delay before or in that mark must not shift its clock.
@pytest.mark.parametrize(("gpu_mode", "first_event_us"), [("always", 0), ("off", 0), ("off", 200000)])
def test_a_model_that_spans_two_gpus_has_their_step_and_split(tmp_path, gpu_mode, first_event_us):
    script = f"""
        model, x = mlp(64), torch.ones(32, 64).to("cuda:0")
        model[0].to("cuda:0"), model[-1].to("cuda:1")
        model[-1].register_forward_pre_hook(lambda _, inputs: inputs[0].to("cuda:1"))
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        for _ in range({STEPS}):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
        torch.cuda.synchronize("cuda:0"), torch.cuda.synchronize("cuda:1")
    """
    run = train(tmp_path, script, gpu={**SLOW, "first_event_us": first_event_us}, env=mode(gpu_mode))
    assert {kernel["device"] for kernel in truth(run, "kernel")} == {0, 1}
    assert_paced_by_gpu(run)


def test_a_tiny_kernel_on_the_first_gpu_does_not_hide_training_on_the_second(tmp_path):
    script = f"""
        model, x = mlp(64).to("cuda:1"), torch.ones(32, 64, device="cuda:1")
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        count = torch.zeros(1, device="cuda:0")
        for _ in range({STEPS}):
            count.add_(1)
            update(model, optimizer, x)
        torch.cuda.synchronize("cuda:1")
    """
    assert_paced_by_gpu(train(tmp_path, script, gpu=SLOW, env=mode("off")))


def test_a_gpu_that_only_a_background_thread_uses_is_no_part_of_the_step(tmp_path):
    script = f"""
        import threading

        def work_on_second_gpu():
            torch.ones(8, 8, device="cuda:1").softmax(1)

        for _ in range({STEPS}):
            update(model, optimizer, x)
            thread = threading.Thread(target=work_on_second_gpu)
            thread.start(), thread.join()
        torch.cuda.synchronize("cuda:0"), torch.cuda.synchronize("cuda:1")
    """
    gpu = {**SLOW, "kernel_us": "gemm=50000;softmax=200000"}
    run = train(tmp_path, GPU_MODEL, script, gpu=gpu, env=mode("always"))
    assert_paced_by_gpu(run)
    assert {event["device"] for event in truth(run, "event")} == {0}
    assert "other threads used a further GPU" in blind_spots(run)


def test_a_starved_gpu_is_not_taken_for_the_busy_one_of_a_background_thread(tmp_path):
    script = f"""
        import threading

        def work_on_second_gpu():
            torch.ones(8, 8, device="cuda:1").softmax(1).sum().item()

        for _ in range({STEPS}):
            update(model, optimizer, x).item()
            thread = threading.Thread(target=work_on_second_gpu)
            thread.start(), thread.join()
    """
    run = train(tmp_path, GPU_MODEL, script, gpu={"kernel_us": "gemm=100;softmax=200000"}, env=mode("always"))
    assert "other threads used a further GPU" in blind_spots(run)


@pytest.mark.parametrize(
    ("before_step", "seconds"), [(-1, 60), (0, 1.5), (5, 60)], ids=["before-training", "in-the-first-step", "later"]
)
def test_work_on_a_spare_gpu_that_nothing_waits_for_is_no_part_of_a_step(tmp_path, before_step, seconds):
    script = f"""
        square = torch.ones(8, 8, device="cuda:1")
        if {before_step} < 0:
            square.softmax(1)
        for step in range({STEPS}):
            loss = model(x).square().mean()
            if step == {before_step}:
                square.softmax(1)
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize("cuda:0")
    """
    gpu = {**SLOW, "kernel_us": f"gemm=50000;softmax={seconds * 1e6:.0f}"}
    run = train(tmp_path, GPU_MODEL, script, gpu=gpu, env=mode("off"))
    assert_paced_by_gpu(run)
    assert min(step.busy_ns for step in marked_steps(run)[-6:]) > 0.9e9 * STEP_S
    # A mark in a queue that others have filled would hold the job up, so none follows the first backward pass there.
    assert sum(event["device"] == 1 for event in truth(run, "event")) <= 4


def test_a_teacher_on_another_gpu_counts_and_has_kernel_times_in_a_step_of_many_passes(tmp_path):
    script = """
        source = torch.ones(32, 64, device="cuda:1")
        for _ in range(5):
            targets = source.softmax(1).to("cuda:0")
            for _ in range(20):
                model(targets).square().mean().backward()
            optimizer.step()
        torch.cuda.synchronize("cuda:0")
    """
    run = train(tmp_path, GPU_MODEL, script, gpu={"kernel_us": "gemm=2000;softmax=600000"}, env=mode("always"))
    assert run.rank["step_s"] == pytest.approx(0.6, rel=0.02)
    assert "further GPU" not in blind_spots(run)
    assert run.rank["gpu"]


def test_marks_follow_a_job_to_another_gpu(tmp_path):
    script = f"""
        for device in "cuda:0", "cuda:1":
            model, x = mlp(64).to(device), torch.ones(32, 64, device=device)
            optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
            for _ in range({STEPS} + 4):
                update(model, optimizer, x)
            torch.cuda.synchronize(device)
    """
    run = train(tmp_path, script, gpu=SLOW, env=mode("off"))
    devices = [event["device"] for event in truth(run, "event")]
    assert (set(devices[:5]), set(devices[-5:])) == ({0}, {1})
    assert run.rank["step_s"] == pytest.approx(STEP_S, rel=0.02)


def test_replays_have_the_gpus_step_and_no_event_is_captured(tmp_path):
    script = f"""
        update(model, optimizer, x)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            update(model, optimizer, x)
        for _ in range({2 * STEPS}):
            graph.replay()
        torch.cuda.synchronize()
    """
    run = train(tmp_path, GPU_MODEL, script, gpu=SLOW)
    assert {event["name"] for event in truth(run, "event")} == {"recorded"}
    assert (run.rank["pace"], run.rank["step_s"]) == ("gpu", pytest.approx(STEP_S, rel=0.02))
    assert run.rank["split"] is None and "in replays of a CUDA graph" in run.stderr


def test_passive_makes_no_call_and_claims_no_phases(tmp_path):
    script = """
        for _ in range(3):
            update(model, optimizer, x).item()
    """
    run = train(tmp_path, GPU_MODEL, script, gpu=SLOW, env=mode("passive"))
    assert truth(run, "event", "cupti") == [] and Recorded(run).all("gpu_step") == []
    assert "STALLWATCH_GPU is passive" in blind_spots(run)


def test_quick_steps_get_no_more_events_than_their_budget(tmp_path):
    script = """
        for _ in range(3000):
            update(model, optimizer, x)
        torch.cuda.synchronize()
    """
    run = train(tmp_path, GPU_MODEL, script, gpu=LOGGED, env=mode("off"))
    events = truth(run, "event")
    # One for each 4 ms, beyond the 1,024 that may be saved up and the rest of the last run.
    assert len(events) <= 1024 + 16 + (events[-1]["start"] - events[0]["start"]) / 4e6
    assert len(marked_steps(run)) > 100


def test_quick_steps_beside_an_idle_gpu_get_an_eighth_of_those_events(tmp_path):
    script = """
        end = time.monotonic() + 12
        while time.monotonic() < end:
            update(model, optimizer, x)
            time.sleep(0.002)
    """
    run = train(tmp_path, GPU_MODEL, script, gpu=LOGGED, env=mode("off"))
    times = [event["start"] for event in truth(run, "event")]
    # The full rate would give at least 1,000 in these 5 s. An eighth gives 156, and a run of 64 and its last step.
    assert 0 < sum(time > times[-1] - 5e9 for time in times) < 300


def test_gpu_time_goes_to_the_line_that_launched_it_in_every_phase(tmp_path):
    script = """
        for _ in range(12):
            optimizer.zero_grad()
            hidden = model(x)
            loss = hidden.softmax(1).sum()  # culprit
            loss.backward()
            optimizer.step()
            x.cumsum(1)  # culprit
            loss.item()
    """
    gpu = {"kernel_us": "softmax_warp_forward=100000;softmax_warp_backward=200000;scan=150000"}
    run = train(tmp_path, GPU_MODEL, script, gpu=gpu, env=mode("always"))
    recorded = Recorded(run)
    longest = {
        (recorded.line(line.stack).split("  #")[0], round(line.duration_ns / 1e6))
        for step in recorded.all("gpu_step")
        for line in step.lines
        if line.duration_ns > 50e6
    }
    softmax = "loss = hidden.softmax(1).sum()"
    assert longest == {(softmax, 100), (softmax, 200), ("x.cumsum(1)", 150)}


# Without the fast launcher, PyTorch launches as releases 2.8 to 2.11 do.
@pytest.mark.parametrize("fast_launcher", [1, 0])
def test_the_launches_of_compiled_code_are_counted(tmp_path, fast_launcher):
    need("compile")
    script = """
        model = torch.compile(model)
        for _ in range(6):
            update(model, optimizer, x).item()
    """
    env = mode("off", TORCHINDUCTOR_COMPILE_THREADS=1, TORCHINDUCTOR_USE_FAST_TRITON_LAUNCHER=fast_launcher)
    run = train(tmp_path, GPU_MODEL, script, gpu=LOGGED, env=env)
    counted = sum(each["count"] for each in run.rank["launches"] if each["name"] == "a kernel of torch.compile")
    # Inductor launches through the driver, as it does when it tunes its kernels in the first step.
    assert 0 < counted == len(truth(run, "kernel", via="driver"))
