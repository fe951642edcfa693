"""Kernels that fault, hang or cannot be launched, and memory that runs out."""

import pytest
from gpu_job import GPU_MODEL, KERNELS, finding_ids, mode, needs_nvcc
from harness import Run, train


def extension(name: str) -> str:
    return f"""
        import ctypes
        extension = ctypes.CDLL("{KERNELS / name}")
    """


def test_the_first_error_is_reported_with_the_kernels_before_it(tmp_path):
    script = """
        for step in range(20):
            optimizer.zero_grad()
            loss = model(x).softmax(1).sum()
            try:
                torch.cuda.synchronize()  # culprit
            except RuntimeError:
                pass
            loss.backward()  # fails too, as an echo
            optimizer.step()
            loss.item()
    """
    # The kernel is long, so that no earlier call sees it fault.
    gpu = {"fault": "softmax_warp_forward@4=700", "kernel_us": "softmax_warp_forward=400000"}
    run = train(tmp_path, GPU_MODEL, script, gpu=gpu, env=mode("off"), status=1)
    mentions = ["cudaDeviceSynchronize", "illegal memory access", "in forward", "softmax_warp_forward", "Xid 31"]
    first = run.assert_first("cuda-error", *mentions)
    assert first["first_step"] == 4 and finding_ids(run) == ["cuda-error"]
    assert "backward" not in first["notes"][0]  # those were before the last good synchronisation


@pytest.mark.long
def test_an_error_that_only_cublas_sees(tmp_path):
    script = """
        for step in range(5):
            update(model, optimizer, x).item()
        hidden = x.softmax(1)
        time.sleep(1)
        torch.mm(hidden, hidden.T, out=square)  # culprit
    """
    gpu = {"fault": "softmax_warp_forward=719", "kernel_us": "softmax_warp_forward=400000"}
    run = train(tmp_path, GPU_MODEL, "square = x @ x.T\n", script, gpu=gpu, status=1)
    run.assert_first("cuda-error", "CUBLAS_STATUS_EXECUTION_FAILED", "softmax_warp_forward", "Xid 13")


def test_running_out_of_memory_shows_the_growth(tmp_path):
    script = """
        kept = []
        while True:
            kept.append(torch.empty(50 << 20, dtype=torch.uint8, device="cuda"))  # culprit
            update(model, optimizer, x)
            time.sleep(0.15)
    """
    run = train(tmp_path, GPU_MODEL, script, gpu={"memory_mib": 1000}, status=1)
    (finding,) = [each for each in run.warnings if each["id"] == "cuda-error"]
    assert "out of memory" in finding["message"] and "50 MiB" in finding["message"]
    assert finding["location"]["line"] in run.culprits and "tensors held" in finding["notes"][0]


@needs_nvcc
def test_a_failed_allocation_that_is_handled_and_a_library_with_ptx_are_no_errors(tmp_path):
    script = """
        for size in (1 << 40, 1 << 36, 1 << 20):
            try:
                torch.empty(size, device="cuda")
            except torch.OutOfMemoryError:
                print("smaller")
            assert extension.LaunchSpin(1, None) == 0
            update(model, optimizer, x).item()
    """
    run = train(tmp_path, GPU_MODEL, extension("libtest_kernels.so"), script, gpu={"capability": 12.0})
    assert run.stdout.count("smaller") == 2 and finding_ids(run.assert_healthy()) == []
    (spin,) = [each for each in run.rank["launches"] if each["name"] == "stallwatch::SpinKernel(long)"]
    assert spin["count"] == 3 and spin["library"].endswith("libtest_kernels.so")


@needs_nvcc
def test_a_library_without_code_for_one_gpu_of_data_parallel(tmp_path):
    script = """
        class Scan(nn.Module):
            def forward(self, hidden):
                if extension.LaunchSpin(1, None):  # culprit
                    raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
                return hidden
        update(nn.DataParallel(nn.Sequential(model, Scan())), optimizer, x)
    """
    gpu = {"capability": "7.5,8.6", "nvml": "broken"}
    run = train(tmp_path, GPU_MODEL, extension("libtest_kernels_sm75.so"), script, gpu=gpu, env=mode("off"), status=1)
    mentions = ["libtest_kernels_sm75.so", "sm_86", "holds sm_75, no PTX", 'TORCH_CUDA_ARCH_LIST="7.5;8.6+PTX"']
    run.assert_first("wrong-arch", "SpinKernel", *mentions)
    assert finding_ids(run) == ["wrong-arch"]


@pytest.mark.long
def test_a_kernel_that_never_ends_is_named_while_it_hangs(tmp_path):
    script = """
        while True:
            optimizer.zero_grad()
            loss = model(x).softmax(1).sum()
            loss.backward()
            optimizer.step()
            loss.item()  # culprit
    """
    env = mode("always", STALLWATCH_STUCK_AFTER=2)
    with Run(tmp_path, GPU_MODEL, script, gpu={"hang": "softmax_warp_backward@5"}, env=env) as run:
        run.wait_for("waits for the GPU")
    (hang,) = [each for each in run.warnings if each["id"] == "stuck-step" and each["first_step"] > 1]
    assert "softmax_warp_backward" in str(hang["notes"]) and hang["location"]["line"] in run.culprits
    assert hang["first_step"] == 6
