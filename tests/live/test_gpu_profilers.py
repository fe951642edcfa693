"""CUPTI and NVTX each serve one tool: stallwatch uses them when they are free, and gives way."""

import re
import subprocess
from importlib.metadata import files

from gpu_job import BUSY, GPU_MODEL, LOGGED, blind_spots, errors, mode, printed, truth
from harness import BUILD, MODEL, stallwatch, train

TRAIN = """
def steps(count):
    for _ in range(count):
        update(model, optimizer, x).item()
"""


def test_torch_profiler_takes_over_and_sees_every_kernel(tmp_path):
    script = """
        import json
        steps(5)
        update(model, optimizer, x)  # still running when the profiler begins
        with torch.profiler.profile() as profiler:
            begin = time.monotonic_ns()
            steps(3)
            end = time.monotonic_ns()
        steps(5)
        gemms = [event.time_range.elapsed_us() for event in profiler.events() if "sgemm" in event.name]
        print(json.dumps([begin, end, gemms]))
    """
    run = train(tmp_path, GPU_MODEL, TRAIN, script, gpu={**BUSY, **LOGGED}, env=mode("always"))
    begin, end, gemms_us = printed(run)
    assert len(gemms_us) == sum(begin < kernel["queued"] < end for kernel in truth(run, "kernel", via="library")) == 15
    assert all(19_000 < each < 21_000 for each in gemms_us)
    assert "CUPTI" not in run.stderr.replace("a profiler took over CUPTI", "")
    assert run.rank["steps"] == 14 and 4 <= run.rank["gpu"]["timed_steps"] <= 5
    assert "a profiler took over CUPTI" in blind_spots(run)


def test_nsight_keeps_cupti_and_nvtx_and_is_shown_the_phases(tmp_path):
    script = """
        torch.cuda.nvtx.range_push("own")
        steps(2)
    """
    tool = {"NVTX_INJECTION64_PATH": BUILD / "tests/fake_gpu/lib/libfake_gpu_nsight.so"}
    run = train(tmp_path, GPU_MODEL, TRAIN, script, gpu={"cupti": "taken"}, env=mode("always", **tool))
    assert "nsight: push own" in run.stderr
    started = re.findall(r"nsight: start stallwatch:(\w+)", run.stderr)
    assert started == ["optimizer", "forward", "backward", "optimizer"] * 2
    assert run.stderr.count("nsight: end stallwatch") == len(started)
    assert run.rank["gpu"] is None and "a profiler holds CUPTI" in blind_spots(run)


def test_bad_pointers_that_nvtx_ignores_are_not_followed(tmp_path):
    source = """
        #include <nvtx3/nvToolsExt.h>
        void MakeRanges(const char* unreadable) {
          nvtxEventAttributes_t named = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
          named.messageType = NVTX_MESSAGE_TYPE_ASCII;
          named.message.ascii = unreadable;
          nvtxRangeEnd(nvtxRangeStartEx(&named));
          nvtxRangeEnd(nvtxRangeStartEx((const nvtxEventAttributes_t*)unreadable));
          nvtxRangeEnd(nvtxRangeStartA(unreadable));
          nvtxRangePushA(unreadable - 9);
          nvtxRangePop();
        }
    """
    (header,) = [file.locate() for file in files("nvidia-nvtx") if file.match("nvtx3/nvToolsExt.h")]
    command = ["cc", "-shared", "-fPIC", "-I", header.parents[1], "-x", "c", "-", "-o", tmp_path / "ranges.so"]
    subprocess.run(command, input=source, text=True, check=True)
    script = """
        import ctypes, mmap
        pages = mmap.mmap(-1, 2 * mmap.PAGESIZE)
        pages[mmap.PAGESIZE - 9 : mmap.PAGESIZE] = b"unstopped"
        unreadable = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(pages, mmap.PAGESIZE)))
        assert ctypes.CDLL(None).mprotect(unreadable, mmap.PAGESIZE, 0) == 0
        for _ in range(2):
            ctypes.CDLL("./ranges.so").MakeRanges(unreadable)
            update(model, optimizer, x[:8])
    """
    run = train(tmp_path, MODEL, script)
    stallwatch("export", "--perfetto", tmp_path / "timeline", run.runs)
    assert b"unstopped" in (tmp_path / "timeline").read_bytes()


def test_own_ranges_are_recorded_and_what_is_broken_is_named(tmp_path):
    script = """
        for _ in range(3):
            assert torch.cuda.nvtx.range_push("outer range") == -2  # as without any tool
            started = torch.cuda.nvtx.range_start("started range")
            with torch.cuda.nvtx.range("inner range"):
                steps(1)
            assert torch.cuda.nvtx.range_pop() == -2
            torch.cuda.nvtx.range_end(started)
    """
    run = train(tmp_path, GPU_MODEL, TRAIN, script, gpu={"cupti": "broken", "nvml": "broken"}, env=mode("always"))
    stallwatch("export", "--perfetto", tmp_path / "timeline", run.runs)
    timeline = (tmp_path / "timeline").read_bytes()
    assert all(name in timeline for name in (b"outer range", b"inner range", b"started range"))
    assert "CUPTI does not start" in blind_spots(run) and "NVML does not start" in blind_spots(run)
    assert run.rank["steps"] == 3 and run.rank["calls"]["launches"] > 0


def test_forked_workers_and_a_sudden_exit_with_kernels_in_flight(tmp_path):
    script = """
        steps(2)
        for _ in DataLoader(TensorDataset(torch.ones(4)), num_workers=2, multiprocessing_context="fork"):
            steps(1)
        update(model, optimizer, x)
        os._exit(7)
    """
    run = train(tmp_path, GPU_MODEL, TRAIN, script, gpu=BUSY, env=mode("always"), status=7)
    assert (run.rank["steps"], errors(run)) == (7, [])
    assert run.rank["gpu"]["timed_steps"] > 0
