"""What the wrappers and CUPTI see, held against the stand-in's own log."""

import subprocess
from collections import Counter

import pytest
from gpu_job import GPU_MODEL, GPU_STEP, LOGGED, blind_spots, errors, launched, mode, printed, truth
from harness import BUILD, Run, train
from recorded import Recorded, enum_name, wait_for_records

STEPS = 20
uses_logged = pytest.mark.xdist_group("logged")


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    script = f"""
        import json
        torch.manual_seed(0)
        marks = []
        for step, (batch,) in enumerate(DataLoader(TensorDataset(torch.ones({32 * STEPS}, 64)), batch_size=32)):
            batch = batch.cuda()
            optimizer.zero_grad()
            marks.append([time.monotonic_ns()])
            loss = model(batch).square().mean()
            marks[-1].append(time.monotonic_ns())
            loss.backward()
            marks[-1].append(time.monotonic_ns())
            optimizer.step()
            marks[-1].append(time.monotonic_ns())
            if step % 2:
                loss.item()
            if step % 5 == 0:
                torch.empty(64 << 20, device="cuda")
                torch.cuda.empty_cache()
        torch.cuda.synchronize()
        print(json.dumps(marks))
    """
    gpu = {**LOGGED, "kernel_us": "gemm=3000;multi_tensor=700;elementwise=100", "malloc_us": 20000}
    return train(tmp_path_factory.mktemp("logged"), GPU_MODEL, script, gpu=gpu, env=mode("always"))


@uses_logged
def test_calls_equal_the_log(logged):
    copies = truth(logged, "copy")
    expected = {
        "launches": len(launched(logged)),
        "allocations": len(truth(logged, "malloc")),
        "frees": len(truth(logged, "free")),
        "syncs": sum(entry["name"] != "cudaFree" for entry in truth(logged, "sync")),
        "copies": len(copies),
        "bytes_to_device": sum(copy["bytes"] for copy in copies if copy["name"] == "HtoD"),
        "bytes_to_host": sum(copy["bytes"] for copy in copies if copy["name"] == "DtoH"),
    }
    assert all(expected.values())
    assert {name: logged.rank["calls"][name] for name in expected} == expected
    assert (logged.rank["device"], logged.rank["steps"], logged.rank["dropped_records"]) == ("cuda:0", STEPS, 0)


@uses_logged
def test_costly_calls_have_their_lines_and_their_waits(logged):
    recorded = Recorded(logged)
    assert {(enum_name(call, "kind"), recorded.line(call.stack)) for call in recorded.all("gpu_call")} >= {
        ("COPY_TO_DEVICE", "batch = batch.cuda()"),
        ("COPY_TO_HOST", "loss.item()"),
        ("SYNC", "loss.item()"),
        ("ALLOCATE", 'torch.empty(64 << 20, device="cuda")'),
        ("FREE", "torch.cuda.empty_cache()"),
    }
    assert {"WAIT_GPU", "WAIT_GPU_MEMORY"} <= {enum_name(wait, "kind") for wait in recorded.all("wait")}


def phase_of(entry: dict, marks: list) -> str:
    for times in marks:
        for phase, begin, end in zip(["forward", "backward", "optimizer"], times, times[1:]):
            if begin <= entry["queued"] < end:
                return phase
    return "other"


@uses_logged
def test_launches_by_kernel_and_phase_equal_the_log(logged):
    marks = printed(logged)
    # Long names are cut short.
    expected = Counter(
        ("cublas" if each["via"] == "library" else each["name"][:500], phase_of(each, marks))
        for each in launched(logged)
    )
    seen = Counter()
    for kernel in logged.rank["launches"]:
        is_call = kernel["name"].startswith("cublas")
        seen["cublas" if is_call else kernel["name"][:500], kernel["phase"]] += kernel["count"]
        assert ("/libcublas" if is_call else "/libtorch_cuda.so") in kernel["library"]
    # `backward()` makes the first gradient before the engine starts.
    (ones,) = [name for name, phase in expected if phase == "backward" and "FillFunctor" in name]
    expected[ones, "forward"] = expected.pop((ones, "backward"))
    assert seen == expected


@uses_logged
def test_gpu_time_goes_to_the_phase_that_launched_it(logged):
    marks, gpu = printed(logged), logged.rank["gpu"]
    work = [entry for entry in truth(logged, "kernel", "copy", "memset") if entry["queued"] > marks[0][-1]]
    expected = Counter()
    for entry in work:
        expected[phase_of(entry, marks)] += (entry["end"] - entry["start"]) / 1e9
    assert gpu["kernels"] == sum(entry["kind"] == "kernel" for entry in work)
    for phase in ("forward", "backward", "optimizer"):
        assert gpu["phases_s"][phase] == pytest.approx(expected[phase], rel=0.02)
    assert gpu["busy_s"] == pytest.approx(sum(expected.values()), rel=0.02)
    assert sum(gpu["idle_s"].values()) == pytest.approx(gpu["span_s"] - gpu["busy_s"], abs=1e-6)


@pytest.mark.parametrize("gpu_mode", ["auto", "always"])
def test_a_replay_of_a_whole_step_is_a_step(tmp_path, gpu_mode):
    script = """
        for _ in range(2):
            update(model, optimizer, x)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            loss = update(model, optimizer, x)
        for _ in range(15):
            graph.replay()
            loss.item()
    """
    run = train(tmp_path, GPU_MODEL, script, gpu=LOGGED, env=mode(gpu_mode))
    assert (run.rank["steps"], errors(run)) == (17, [])
    assert run.rank["calls"]["launches"] == len(launched(run)) + 15
    assert [each["count"] for each in run.rank["launches"] if each["name"] == "CUDA graph 1"] == [15]
    if gpu_mode == "always":
        assert run.rank["gpu"]["kernels"] > len(truth(run, "kernel", via="graph")) > 15
    else:
        assert run.rank["gpu"] is None and "CUDA graph" in blind_spots(run)


def test_data_parallel_loses_no_launch_of_its_threads(tmp_path):
    script = """
        model = nn.DataParallel(model)
        for _ in range(60):  # more threads than there are slots
            update(model, optimizer, x).item()
    """
    run = train(tmp_path, GPU_MODEL, script, gpu=LOGGED, env=mode("always"))
    kernels = launched(run)
    assert {kernel["device"] for kernel in kernels} == {0, 1} and len({kernel["thread"] for kernel in kernels}) > 60
    assert (run.rank["steps"], run.rank["device"]) == (60, "cuda:0")
    assert run.rank["calls"]["launches"] == sum(each["count"] for each in run.rank["launches"]) == len(kernels)
    assert run.rank["gpu"]["phases_s"]["forward"] > 0 and run.rank["gpu"]["timed_steps"] >= 59


def test_a_second_runtime_gets_its_own_calls_and_the_device_is_the_one_launched_on(tmp_path):
    script = f"""
        import ctypes
        model, x = mlp(64).to("cuda:1"), torch.ones(32, 64, device="cuda:1")
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        cuda_11 = ctypes.CDLL("{BUILD}/tools/benchmarks/liblaunch_loop.so").TimeLaunches
        cuda_11.restype = ctypes.c_double
        assert cuda_11(500) > 0
        for _ in range(3):
            update(model, optimizer, x)
    """
    run = train(tmp_path, script, gpu=LOGGED)
    assert run.rank["device"] == "cuda:1"
    assert run.rank["calls"]["launches"] == len(launched(run)) + 200 * 500
    first = run.rank["launches"][0]
    assert (first["name"][:17], first["count"]) == ("benchmark_kernel_", 500)
    assert first["library"].endswith("/liblaunch_loop.so")


def test_the_longest_call_of_cudnn_gets_all_its_arguments(tmp_path):
    name, kinds = "cudnnBatchNormalizationBackwardEx", ["long"] * 22 + ["double"] + ["long"] * 7
    parameters = ", ".join(f"{kind} a{place}" for place, kind in enumerate(kinds))
    matches = " + ".join(f"(a{place} == {place + 1})" for place in range(len(kinds)))
    arguments = ", ".join(str(place + 1) for place in range(len(kinds)))
    (tmp_path / "versions").write_text("libcudnn.so.8 { global: cudnn*; };")
    for output, source, options in [
        ("libcudnn.so.8", f"int {name}({parameters}) {{ return {matches} - 30; }}", ["-Wl,--version-script=versions"]),
        ("user.so", f"int {name}({parameters}); int Call() {{ return {name}({arguments}); }}", ["./libcudnn.so.8"]),
    ]:
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-x", "none", "-o", output, *options]
        subprocess.run(command, input=source, text=True, check=True, cwd=tmp_path)
    script = """
        import ctypes
        step()
        print(ctypes.CDLL("./user.so").Call())
        step()
    """
    run = train(tmp_path, GPU_STEP, script, gpu={})
    assert printed(run) == 0
    assert [each["count"] for each in run.rank["launches"] if each["name"] == name] == [1]


def test_wrappers_pass_on_the_real_runtime_errors(tmp_path):
    script = """
        import ctypes, json
        lookup = ctypes.CDLL(None).dlvsym
        lookup.restype = ctypes.c_void_p
        version = b"libcudart.so." + torch.version.cuda.split(".")[0].encode()
        address = lambda name: lookup(None, name, version)
        call = lambda name, *arguments: ctypes.CFUNCTYPE(ctypes.c_int)(address(name))(*arguments)
        cell = ctypes.c_void_p()
        results = [
            call(b"cudaGetDeviceCount", ctypes.byref(cell)),
            call(b"cudaMalloc", ctypes.byref(cell), ctypes.c_size_t(256)),
            call(b"cudaStreamSynchronize", None),
            call(b"cudaGetLastError"),
        ]
        place = (ctypes.c_char_p * 4)()
        ctypes.CDLL(None).dladdr(ctypes.c_void_p(address(b"cudaMalloc")), place)
        print(json.dumps([os.path.basename(place[0].decode()), results, torch.cuda.is_available()]))
    """
    # No GPU is shown, also on a machine that has one.
    bare = printed(train(tmp_path / "bare", script, watched=False))
    watched = printed(train(tmp_path / "watched", script))
    assert bare[0].startswith("libcudart") and watched[0] == "libstallwatch.so"
    assert watched[1:] == bare[1:] and all(bare[1][:3])


def test_more_threads_than_slots_and_kernel_times_that_are_off_are_blind_spots(tmp_path):
    script = """
        import threading
        together = threading.Barrier(40)
        threads = [threading.Thread(target=lambda: (x + 1, together.wait())) for _ in range(together.parties)]
        for thread in threads:
            thread.start()
        while True:
            step()
            time.sleep(0.05)
    """
    with Run(tmp_path, GPU_STEP, script, gpu={}, env=mode("off")) as run:

        def has_both(recorded):
            spots = "\n".join(spot.what for spot in recorded.all("blind_spot"))
            return "more than 32 threads" in spots and "STALLWATCH_GPU is off" in spots

        wait_for_records(run, "blind spots", has_both)
