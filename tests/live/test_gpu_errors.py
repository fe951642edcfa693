"""Kernels that fault, hang or cannot be launched, and memory that runs out."""

import pytest
from gpu_job import GPU_MODEL, GPU_STEP, KERNELS, errors, mode, needs_nvcc, printed
from harness import Run, train
from recorded import Recorded, wait_for_records


def extension(name: str) -> str:
    return f"""
        import ctypes
        extension = ctypes.CDLL("{KERNELS / name}")
    """


def only_error(run: Run, finding_id: str, *mentions: str) -> dict:
    (error,) = errors(run)
    text = " ".join([error["message"], *error["notes"], error["help"]])
    assert error["id"] == finding_id and [words for words in mentions if words not in text] == [], text
    assert error["location"]["line"] in run.culprits
    return error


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
    gpu = {"fault": "softmax_warp_forward@4=700", "kernel_us": "softmax_warp_forward@4=3000000"}
    run = train(tmp_path, GPU_MODEL, script, gpu=gpu, env=mode("off"), status=1)
    mentions = ["cudaDeviceSynchronize", "illegal memory access", "in forward", "softmax_warp_forward", "Xid 31"]
    error = only_error(run, "cuda-error", *mentions)
    assert error["first_step"] == 4
    assert "backward" not in error["notes"][0]  # those were before the last good synchronisation


def test_an_error_of_the_link_between_gpus_is_sticky_too(tmp_path):
    script = """
        step().item()
        x.softmax(1)
        torch.cuda.synchronize()  # culprit
    """
    gpu = {"fault": "softmax_warp_forward=226", "kernel_us": "softmax_warp_forward=3000000"}
    only_error(train(tmp_path, GPU_STEP, script, gpu=gpu, status=1), "cuda-error", "softmax_warp_forward")


def test_an_error_on_the_thread_of_backward_has_the_scripts_line(tmp_path):
    script = """
        step().item()
        loss = model(x).softmax(1).sum()
        loss.backward()  # culprit
    """
    run = train(tmp_path, GPU_STEP, script, gpu={"launch_error": "softmax_warp_backward=701"}, status=1)
    only_error(run, "cuda-error")


def fail_in_cublas(tmp_path, first: str, steps: int) -> Run:
    """Runs the code `first`, some steps, and then a kernel whose fault only the next call of cuBLAS meets."""
    script = f"""
        square = x @ x.T
        for _ in range({steps}):
            step().item()
        hidden = x.softmax(1)
        time.sleep(3.5)
        torch.mm(hidden, hidden.T, out=square)  # culprit
    """
    gpu = {"fault": "softmax_warp_forward=719", "kernel_us": "softmax_warp_forward=3000000"}
    return train(tmp_path, GPU_STEP, first, script, gpu=gpu, status=1)


def test_an_error_that_only_cublas_sees(tmp_path):
    run = fail_in_cublas(tmp_path, "", steps=3)
    only_error(run, "cuda-error", "CUBLAS_STATUS_EXECUTION_FAILED", "softmax_warp_forward", "Xid 13")


def test_an_error_in_a_call_without_a_wrapper_that_the_job_catches(tmp_path):
    script = """
        done = torch.cuda.Event()
        done.record()
        for _ in range(3):
            step().item()
        x.softmax(1)
        time.sleep(3.5)
        try:
            done.wait()  # culprit
        except RuntimeError:
            pass
    """
    gpu = {"fault": "softmax_warp_forward=710", "kernel_us": "softmax_warp_forward=3000000"}
    run = train(tmp_path, GPU_STEP, script, gpu=gpu)
    only_error(run, "cuda-error", "device-side assert", "softmax_warp_forward")


def test_an_error_that_an_unchecked_call_has_left_blames_no_kernel(tmp_path):
    script = """
        for _ in range(3):
            step()
        torch.cuda.cudart().cudaHostUnregister(torch.empty(1024).data_ptr())
        x.softmax(1)  # culprit
    """
    run = train(tmp_path, GPU_STEP, script, gpu={}, status=1)
    assert only_error(run, "cuda-error", "a call of CUDA failed", "goes unchecked")["notes"] == []


def test_only_pytorchs_check_after_each_launch_passes_no_wrapper(tmp_path):
    script = """
        import ctypes, json, subprocess

        def library_that_gets_last_error(caller):
            maps = [line.split() for line in open("/proc/self/maps")]
            span, *_, path = next(fields for fields in maps if fields[-1].endswith(caller))
            relocations = subprocess.check_output(["readelf", "-rW", path], text=True).splitlines()
            offset = next(line.split()[0] for line in relocations if " cudaGetLastError@" in line)
            place = (ctypes.c_char_p * 4)()
            ctypes.CDLL(None).dladdr(ctypes.c_void_p.from_address(int(span.split("-")[0], 16) + int(offset, 16)), place)
            return os.path.basename(place[0].decode()).split(".")[0]

        step()
        print(json.dumps([library_that_gets_last_error(each) for each in ("/libtorch_cuda.so", "/libc10_cuda.so")]))
    """
    assert printed(train(tmp_path, GPU_STEP, script, gpu={})) == ["libcudart", "libstallwatch"]


def test_a_handled_error_does_not_hide_a_later_one_that_only_cublas_sees(tmp_path):
    handled = """
        try:
            torch.cuda.set_device(7)
        except RuntimeError:
            pass
    """
    run = fail_in_cublas(tmp_path, handled, steps=5)
    assert Recorded(run).all("cuda_error")[0].call == b"cudaSetDevice"
    only_error(run, "cuda-error", "CUBLAS_STATUS_EXECUTION_FAILED", "softmax_warp_forward")


def test_running_out_of_memory_has_its_size_and_line_and_the_memory_held_before(tmp_path):
    script = """
        kept = torch.empty(600 << 20, dtype=torch.uint8, device="cuda")
        while not os.path.exists("enough of memory"):
            step()
            time.sleep(0.05)
        torch.empty(500 << 20, dtype=torch.uint8, device="cuda")  # culprit
    """
    with Run(tmp_path, GPU_STEP, script, gpu={"memory_mib": 1000}) as run:
        wait_for_records(run, "memory", lambda seen: any(each.gpu_allocated_mib >= 600 for each in seen.all("status")))
        only_error(run.finish(status=1), "cuda-error", "out of memory", "500 MiB")


@needs_nvcc
def test_a_failed_allocation_that_is_handled_and_a_library_with_ptx_are_no_errors(tmp_path):
    script = """
        for size in (1 << 40, 1 << 36, 1 << 20):
            try:
                torch.empty(size, device="cuda")
            except torch.OutOfMemoryError:
                print("smaller")
            assert extension.LaunchSpin(1, None) == 0
            step().item()
    """
    run = train(tmp_path, GPU_STEP, extension("libtest_kernels.so"), script, gpu={"capability": 12.0})
    assert run.stdout.count("smaller") == 2 and errors(run) == []
    assert {error.bytes for error in Recorded(run).all("cuda_error")} >= {4 << 40}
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
        nn.DataParallel(nn.Sequential(model, Scan()))(x)
    """
    gpu = {"capability": "7.5,8.6", "nvml": "broken"}
    run = train(tmp_path, GPU_STEP, extension("libtest_kernels_sm75.so"), script, gpu=gpu, env=mode("off"), status=1)
    mentions = ["libtest_kernels_sm75.so", "sm_86", "holds sm_75, no PTX", 'TORCH_CUDA_ARCH_LIST="7.5;8.6+PTX"']
    only_error(run, "wrong-arch", "SpinKernel", *mentions)


@needs_nvcc
@pytest.mark.parametrize("code", [209, 500])
def test_a_library_without_code_for_any_gpu(tmp_path, code):
    script = """
        step().item()
        sys.exit(extension.LaunchSpin(1, None) != 0)  # culprit
    """
    gpu = {"capability": "8.6", "no_image_error": code}
    run = train(tmp_path, GPU_STEP, extension("libtest_kernels_sm75.so"), script, gpu=gpu, status=1)
    only_error(run, "wrong-arch", "libtest_kernels_sm75.so", "sm_86", "holds sm_75, no PTX")


@needs_nvcc
def test_a_missing_kernel_that_the_job_does_without_is_no_error(tmp_path):
    script = """
        assert extension.LaunchSpin(1, None) != 0
        for _ in range(10):
            step().item()
    """
    run = train(tmp_path, GPU_STEP, extension("libtest_kernels_sm75.so"), script, gpu={"capability": "8.6"})
    assert errors(run) == [] and "error[" not in run.stderr
    assert "wrong-arch" in [finding["id"] for finding in run.report["findings"]]


def test_a_snapshot_names_the_kernel_that_never_ends(tmp_path):
    script = """
        for _ in range(5):
            loss = model(x).softmax(1).sum()
            loss.backward()
            loss.item()
    """

    def snapshot_of_the_hang(recorded):
        names = {kernel.id: kernel.name for kernel in recorded.all("kernel_name")}
        return any(
            recorded.line(snapshot.threads[0].stack) == "loss.item()"
            and any(b"softmax_warp_backward" in names[kernel] for kernel in snapshot.last_kernels)
            for snapshot in recorded.all("snapshot")
        )

    env = mode("always", STALLWATCH_STUCK_AFTER=2)
    with Run(tmp_path, GPU_STEP, script, gpu={"hang": "softmax_warp_backward@5"}, env=env) as run:
        wait_for_records(run, "the hang", snapshot_of_the_hang)
