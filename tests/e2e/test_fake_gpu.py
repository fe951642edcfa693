"""The GPU stand-in behaves as CUDA is documented to, and real PyTorch trains over it.

Each test runs a script under `tests/fake_gpu/run`. Those that need no PyTorch call the libraries through
ctypes, which saves its import. Times in assertions are simulated, so a busy machine cannot change them.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
RUN = REPOSITORY / "tests/fake_gpu/run"
BUILD = Path(os.environ.get("STALLWATCH_BUILD", REPOSITORY / "build"))
LIBRARIES = Path(os.environ.get("FAKE_GPU_BUILD", BUILD / "tests/fake_gpu")).resolve() / "lib"
MILLISECOND = 1_000_000
NOT_READY = 600

BARE = """
import os, sys, time
from ctypes import *

cudart, driver, cupti, nvml = map(CDLL, ["libcudart.so", "libcuda.so.1", "libcupti.so", "libnvidia-ml.so.1"])

def made(function, *arguments, kind=c_void_p):
    result = kind()
    assert function(byref(result), *arguments) == 0
    return result

def launch(name, stream=None):
    kernel = made(driver.cuModuleGetFunction, None, name.encode())
    return driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, None, None)

def new_stream(blocking=False):
    return made(cudart.cudaStreamCreateWithFlags, 0 if blocking else 1)

def event_in(stream):
    event = made(cudart.cudaEventCreate)
    assert cudart.cudaEventRecord(event, stream) == 0
    return event

def malloc(size):
    return cudart.cudaMalloc(byref(c_void_p()), c_size_t(size))
"""

CUPTI_CLIENT = """
CONCURRENT_KERNEL, DRIVER_DOMAIN, LAUNCH_KERNEL, FORCED = 10, 1, 307, 1
storage, records, callbacks = [], [], []

def field(kind, address, offset):
    return kind.from_address(address + offset).value

@CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
def request(buffer, size, limit):
    storage.append(create_string_buffer(1 << 16))
    buffer[0], size[0], limit[0] = addressof(storage[-1]), 1 << 16, 0

@CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)
def complete(context, stream, buffer, size, used):
    record = c_void_p()
    while cupti.cuptiActivityGetNextRecord(c_void_p(buffer), c_size_t(used), byref(record)) == 0:
        at = record.value
        name, start, end = field(c_char_p, at, 104).decode(), field(c_uint64, at, 16), field(c_uint64, at, 24)
        records.append(dict(name=name, start=start, end=end, correlation=field(c_uint32, at, 92)))

@CFUNCTYPE(None, c_void_p, c_int, c_uint32, c_void_p)
def on_call(data, domain, callback, call):
    if field(c_int, call, 0) == 1:  # on exit
        callbacks.append([field(c_char_p, call, 32).decode(), field(c_uint32, call, 64)])

subscriber = made(cupti.cuptiSubscribe, on_call, None)
assert cupti.cuptiEnableCallback(1, subscriber, DRIVER_DOMAIN, LAUNCH_KERNEL) == 0
assert cupti.cuptiActivityRegisterCallbacks(request, complete) == 0
assert cupti.cuptiActivityEnable(CONCURRENT_KERNEL) == 0
"""

NVML_CLIENT = """
assert nvml.nvmlInit_v2() == 0

def ask(function, *arguments, kind=c_uint):
    answer = kind()
    assert function(*arguments, byref(answer)) == 0
    return answer

gpus = [ask(nvml.nvmlDeviceGetHandleByIndex_v2, index, kind=c_void_p) for index in range(2)]
"""

NCCL_CLIENT = """
nccl = CDLL("libnccl.so.2")
nccl.ncclGetLastError.restype = c_char_p
comms = (c_void_p * 2)()

def all_reduce(rank, count):
    data = made(cudart.cudaMalloc, c_size_t(64))
    assert nccl.ncclAllReduce(data, data, c_size_t(count), 7, 0, c_void_p(comms[rank]), streams[rank]) == 0

streams = [cudart.cudaSetDevice(device) or new_stream() for device in range(2)]
"""

TORCH = """
import os, time, torch
from torch import distributed, nn

def error_of(action):
    try:
        action()
    except RuntimeError as error:
        return str(error)

def train(model, x, steps=3):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()
"""

REPORT = """
import json, os
def report(**values):
    os.write(1, (json.dumps(values) + "\\n").encode())
"""


class Job:
    """Runs a script on the stand-in, and keeps what it passed to `report` and what the log says."""

    def __init__(self, folder: Path, *parts: str, ranks: int = 0, env: dict | None = None, **settings):
        script, log = folder / "job.py", folder / "truth.jsonl"
        script.write_text("".join(map(textwrap.dedent, [REPORT, *parts])))
        log.write_text("")
        launcher = []
        if ranks:
            launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1"]
            launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("FAKE_GPU_", "CUDA_", "RANK"))
        }
        settings.update(build=LIBRARIES.parent, log=log, state=folder / "state")
        variables = {f"FAKE_GPU_{name.upper()}": str(value) for name, value in settings.items()}
        done = subprocess.run(
            [RUN, sys.executable, *launcher, script],
            env={**inherited, "OMP_NUM_THREADS": "1", **variables, **(env or {})},
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert done.returncode == 0, done.stderr
        assert "is not implemented" not in done.stderr
        self.reports = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        self.values = {name: value for report in self.reports for name, value in report.items()}
        self.log = [json.loads(line) for line in log.read_text().splitlines()]

    def __getitem__(self, name: str):
        return self.values[name]

    def entries(self, kind: str, name: str = "", **fields) -> list[dict]:
        return [
            entry
            for entry in self.log
            if entry["kind"] == kind and name in entry["name"] and fields.items() <= entry.items()
        ]

    def kernel(self, name: str) -> dict:
        (only,) = self.entries("kernel", name)
        return only


def duration(entry: dict) -> int:
    return entry["end"] - entry["start"]


def test_streams_overlap_unless_something_orders_them(tmp_path):
    script = """
        one, other, blocking = new_stream(), new_stream(), new_stream(blocking=True)
        launch("beside", other)
        launch("first", one)
        launch("second", one)
        cudart.cudaStreamWaitEvent(other, event_in(one), 0)
        launch("waits", other)
        launch("legacy")
        launch("follows", blocking)
        cudart.cudaStreamSynchronize(other)
        report(returned=time.monotonic_ns())
        launch("endless", one)
        launch("free", other)
        cudart.cudaStreamSynchronize(other)
        report(query=cudart.cudaStreamQuery(one), last_error=cudart.cudaGetLastError())
    """
    job = Job(tmp_path, BARE, script, kernel_us="first=50000;*=10000", hang="endless")
    assert duration(job.kernel("first")) == 50 * MILLISECOND
    assert duration(job.kernel("second")) == 10 * MILLISECOND
    for earlier, later in [("first", "second"), ("second", "waits"), ("legacy", "follows")]:
        assert job.kernel(earlier)["end"] <= job.kernel(later)["start"]
    assert job["returned"] >= job.kernel("waits")["end"]
    assert job.entries("hang", "endless", end=None) and job.kernel("free")
    assert (job["query"], job["last_error"]) == (NOT_READY, 0)


def test_a_full_queue_holds_the_host_back(tmp_path):
    script = """
        launch("long")
        for _ in range(1100):
            launch("short")
        cudart.cudaDeviceSynchronize()
    """
    job = Job(tmp_path, BARE, script, kernel_us="long=300000")
    assert job.entries("kernel", "short")[-1]["queued"] >= job.kernel("long")["end"]


def test_a_launch_error_passes_and_a_fault_sticks(tmp_path):
    script = """
        report(refused=launch("foreign"), next=launch("fine"), first=[launch("bad"), cudart.cudaDeviceSynchronize()])
        report(second=[launch("bad"), cudart.cudaDeviceSynchronize()])
        cudart.cudaGetLastError()
        report(later=[launch("never"), malloc(8), cudart.cudaGetLastError()])
    """
    job = Job(tmp_path, BARE, script, launch_error="foreign", fault="bad@2")
    assert (job["refused"], job["next"], job["first"]) == (209, 0, [0, 0])
    assert job["second"] == [0, 719]
    assert job["later"] == [719, 719, 719]
    assert [(error["name"], error["code"]) for error in job.entries("error")] == [("foreign", 209), ("bad", 719)]


def test_devices_differ_and_follow_cuda_visible_devices(tmp_path):
    script = """
        report(count=made(cudart.cudaGetDeviceCount, kind=c_int).value, other=cudart.cudaSetDevice(1))
        report(major=made(cudart.cudaDeviceGetAttribute, 75, 0, kind=c_int).value)
        report(mallocs=[malloc(40 << 20), malloc(40 << 20)])
        launch("work")
        cudart.cudaDeviceSynchronize()
        if (child := os.fork()) == 0:
            os._exit(malloc(8))
        report(forked=os.WEXITSTATUS(os.waitpid(child, 0)[1]))
    """
    env = {"CUDA_VISIBLE_DEVICES": "1", "RANK": "3"}
    settings = dict(capability="8.0,9.0", memory_mib="1000,64", slowdown="1,3", kernel_us="work=1")
    job = Job(tmp_path, BARE, script, env=env, kernel_us_rank3="work=1000", **settings)
    assert (job["count"], job["other"], job["major"]) == (1, 101, 9)
    assert job["mallocs"] == [0, 2]
    assert duration(job.kernel("work")) == 3 * MILLISECOND
    assert job["forked"] == 3


def test_a_bad_setting_ends_the_job(tmp_path):
    with pytest.raises(AssertionError, match="FAKE_GPU_KERNEL_US cannot be 'soon'"):
        Job(tmp_path, BARE, "launch('any')", kernel_us="any=soon")


def test_capture_rules(tmp_path):
    script = """
        import threading

        def on_thread(action):
            results = []
            thread = threading.Thread(target=lambda: results.append(action()))
            thread.start()
            thread.join()
            return results[0]

        def during_capture(action, mode=0):
            assert cudart.cudaStreamBeginCapture(stream, mode) == 0
            return [action(), cudart.cudaStreamEndCapture(stream, byref(c_void_p()))]

        def fork_without_join():
            side = new_stream()
            cudart.cudaStreamWaitEvent(side, event_in(stream), 0)
            return launch("branch", side)

        stream = new_stream(blocking=True)
        report(
            malloc=during_capture(lambda: on_thread(lambda: malloc(8))),
            malloc_under_thread_local=during_capture(lambda: on_thread(lambda: malloc(8)), mode=1),
            synchronize=during_capture(lambda: cudart.cudaStreamSynchronize(stream)),
            legacy=during_capture(lambda: launch("legacy")),
            query=during_capture(lambda: cudart.cudaEventQuery(event_in(stream))),
            unjoined=during_capture(fork_without_join),
        )
    """
    job = Job(tmp_path, BARE, script)
    assert job.values == {
        "malloc": [900, 901],
        "malloc_under_thread_local": [0, 0],
        "synchronize": [900, 901],
        "legacy": [906, 901],
        "query": [907, 901],
        "unjoined": [0, 904],
    }
    assert not job.entries("kernel")


def test_cupti_withholds_a_buffer_behind_an_unfinished_kernel(tmp_path):
    script = """
        def flushed(flags):
            records.clear()
            assert cupti.cuptiActivityFlushAll(flags) == 0
            return list(records)

        report(second_subscriber=cupti.cuptiSubscribe(byref(c_void_p()), on_call, None), before=time.time_ns())
        launch("early")
        cudart.cudaDeviceSynchronize()
        report(healthy=flushed(0), after=time.time_ns())
        launch("neighbour")
        cudart.cudaDeviceSynchronize()
        launch("endless")
        report(withheld=flushed(0), forced=flushed(FORCED), callbacks=callbacks)
        cupti.cuptiUnsubscribe(subscriber)
        report(successor=cupti.cuptiSubscribe(byref(c_void_p()), on_call, None))
    """
    job = Job(tmp_path, BARE, CUPTI_CLIENT, script, kernel_us="early=5000", hang="endless")
    assert (job["second_subscriber"], job["successor"]) == (39, 0)
    (early,) = job["healthy"]
    assert job["before"] < early["start"] < early["end"] < job["after"]
    assert duration(early) == 5 * MILLISECOND
    assert early["correlation"] == job.kernel("early")["correlation"]
    assert job["withheld"] == []
    assert [(record["name"], record["end"] > 0) for record in job["forced"]] == [
        ("neighbour", True),
        ("endless", False),
    ]
    assert job["callbacks"] == [[record["name"], record["correlation"]] for record in [early, *job["forced"]]]


def test_cupti_and_nvml_can_be_unavailable(tmp_path):
    script = "report(cupti=cupti.cuptiSubscribe(byref(c_void_p()), None, None), nvml=nvml.nvmlInit_v2())"
    assert Job(tmp_path, BARE, script, cupti="taken", nvml="broken").values == {"cupti": 39, "nvml": 9}


def test_nvml_sees_another_process(tmp_path):
    script = """
        def processes():
            infos, count = (c_uint64 * 12)(), c_uint(4)
            assert nvml.nvmlDeviceGetComputeRunningProcesses_v3(gpus[1], byref(count), infos) == 0
            return {infos[3 * n] & 0xFFFFFFFF: infos[3 * n + 1] >> 20 for n in range(count.value)}

        events = made(nvml.nvmlEventSetCreate)
        assert nvml.nvmlDeviceRegisterEvents(gpus[1], c_uint64(8), events) == 0
        go, tell = os.pipe()
        if (child := os.fork()) == 0:
            os.close(tell)
            cudart.cudaSetDevice(1)
            malloc(100 << 20)
            launch("endless", new_stream())
            os.read(go, 1)
            launch("bad")
            os._exit(cudart.cudaDeviceSynchronize() != 700)

        while ask(nvml.nvmlDeviceGetUtilizationRates, gpus[1], kind=c_uint * 2)[0] < 60:
            time.sleep(0.01)
        report(
            child=child,
            during=processes(),
            used_mib=ask(nvml.nvmlDeviceGetMemoryInfo, gpus[1], kind=c_uint64 * 3)[2] >> 20,
            clocks=[ask(nvml.nvmlDeviceGetClockInfo, gpu, 1).value for gpu in gpus],
            reasons=[ask(nvml.nvmlDeviceGetCurrentClocksEventReasons, gpu, kind=c_uint64).value for gpu in gpus],
        )
        os.close(tell)
        event = (c_uint64 * 4)()
        assert nvml.nvmlEventSetWait_v2(events, event, 20000) == 0
        assert os.waitpid(child, 0)[1] == 0
        report(xid=event[2], after=processes())
    """
    settings = dict(slowdown="1,2", throttle="none,thermal", tenant_mib="0,500", hang="endless", fault="bad=700")
    job = Job(tmp_path, BARE, NVML_CLIENT, script, **settings)
    assert job["during"].pop(str(job["child"])) == 116  # with its context
    assert job["during"] == job["after"] and list(job["after"].values()) == [500]
    assert job["used_mib"] == 616
    assert job["clocks"] == [1410, 705]
    assert job["reasons"] == [0x1, 0x20]
    assert job["xid"] == 31


def test_torch_trains_under_a_preloaded_wrapper(tmp_path):
    script = """
        import ctypes
        layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(2), nn.TransformerEncoderLayer(64, 4)
        train(nn.Sequential(*layers).cuda(), torch.randn(4, 3, 10, 10).cuda())
        train(nn.DataParallel(nn.Linear(8, 8).cuda()), torch.randn(4, 8).cuda())
        ones = torch.ones(2048, 2048, device="cuda")
        ones @ ones
        witness = ctypes.CDLL(None)
        report(
            copied=torch.arange(3).pin_memory().cuda(non_blocking=True).clone().to("cuda:1").tolist(),
            filled=torch.full((2,), 2.5, device="cuda").tolist(),
            found=len(ones.nonzero()),
            too_much=error_of(lambda: torch.empty(1 << 40, device="cuda")),
            seen=witness.WitnessLaunches(),
            handles=witness.WitnessHandlesUnlikeStubs() > 0 or torch.version.cuda < "13",
            next=[witness.WitnessFindsNext(name) for name in (b"cudaMalloc", b"ncclAllReduce")],
        )
        torch.cuda.synchronize()
    """
    job = Job(tmp_path, TORCH, script, env={"LD_PRELOAD": str(LIBRARIES / "libfake_gpu_witness.so")})
    assert (job["copied"], job["filled"], job["found"]) == ([0, 1, 2], [2.5, 2.5], 0)
    assert "CUDA out of memory" in job["too_much"]
    assert job["seen"] == len(job.entries("kernel", via="runtime")) > 100
    assert job["handles"] and job["next"] == [1, 0]
    for name in ("fprop", "wgrad", "bn_fw_tr", "bn_bw"):
        assert len(job.entries("kernel", name, via="library")) == 3
    assert job.entries("kernel", "sgemm", via="library", device=1)
    largest = max(map(duration, job.entries("kernel", "sgemm")))
    assert largest == pytest.approx(2 * 2048**3 / 20e12 * 1e9, rel=0.01)


def test_torch_profiles_replays_and_fails(tmp_path):
    script = """
        x = torch.ones(8, 8, device="cuda")
        with torch.profiler.profile() as profile:
            (x @ x).sigmoid().cpu()
        report(profiled={event.key: event.device_time_total for event in profile.key_averages()})

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x.tanh()
        for _ in range(3):
            graph.replay()
        torch.cuda.synchronize()

        report(old_gpu=error_of(lambda: x.to("cuda:1").neg()))
        x.cos()
        report(fault=error_of(torch.cuda.synchronize), next=error_of(x.neg))
    """
    job = Job(tmp_path, TORCH, script, kernel_us="sgemm=3000;sigmoid=1000", fault="cos_kernel", capability="8.0,3.5")
    assert job["profiled"]["aten::mm"] == pytest.approx(3000, rel=0.01)
    assert job["profiled"]["aten::sigmoid"] == pytest.approx(1000, rel=0.01)
    assert {"ampere_sgemm_128x64_nn", "cudaLaunchKernel", "Memcpy DtoH (Device -> Pageable)"} <= job["profiled"].keys()
    assert [kernel["via"] for kernel in job.entries("kernel", "tanh")] == ["graph"] * 3
    assert "no kernel image is available" in job["old_gpu"]
    assert "unspecified launch failure" in job["fault"] and "unspecified launch failure" in job["next"]


def test_nccl_waits_for_the_last_rank_and_moves_data(tmp_path):
    script = """
        rank = int(os.environ["RANK"])
        torch.cuda.set_device(rank)
        distributed.init_process_group("nccl", device_id=torch.device("cuda", rank))
        train(nn.parallel.DistributedDataParallel(nn.Linear(8, 8).cuda()), torch.randn(4, 8).cuda())

        total, gathered, received = torch.tensor([rank + 1.0]).cuda(), torch.zeros(2).cuda(), torch.zeros(1).cuda()
        distributed.all_gather(list(gathered.split(1)), total)
        distributed.all_reduce(total, group=distributed.new_group([0, 1]))
        send = distributed.P2POp(distributed.isend, torch.tensor([10.0 + rank]).cuda(), 1 - rank)
        for work in distributed.batch_isend_irecv([send, distributed.P2POp(distributed.irecv, received, 1 - rank)]):
            work.wait()
        report(rank=rank, total=total.item(), gathered=gathered.tolist(), received=received.item())

        large = torch.empty(10_000_000, dtype=torch.uint8, device="cuda")
        torch.cuda._sleep(1)
        distributed.all_reduce(large)
        torch.cuda.synchronize()
        distributed.destroy_process_group()
    """
    job = Job(tmp_path, TORCH, script, ranks=2, link_gb_s=1, kernel_us_rank1="spin_kernel=1000000")
    assert sorted(job.reports, key=lambda report: report["rank"]) == [
        {"rank": rank, "total": 3, "gathered": [1, 2], "received": 11 - rank} for rank in range(2)
    ]
    early, late = (job.entries("kernel", "AllReduce", bytes=10_000_000, rank=rank)[0] for rank in range(2))
    assert late["start"] >= job.entries("kernel", "spin_kernel", rank=1)[0]["end"]
    assert early["end"] == late["end"]
    assert min(duration(early), duration(late)) == pytest.approx(10 * MILLISECOND, rel=0.01)


def test_nccl_refuses_two_ranks_on_one_gpu(tmp_path):
    script = "report(result=nccl.ncclCommInitAll(comms, 2, (c_int * 2)(1, 1)), why=nccl.ncclGetLastError(None).decode())"
    job = Job(tmp_path, BARE, NCCL_CLIENT, script)
    assert job["result"] == 5
    assert "Duplicate GPU detected : rank 0 and rank 1" in job["why"]


@pytest.mark.parametrize(
    ("counts", "hang", "status"),
    [([4, 4], "", 0), ([4], "", NOT_READY), ([4, 8], "", NOT_READY), ([4, 4], "ncclDevKernel", NOT_READY)],
    ids=["healthy", "missing rank", "mismatch", "dead link"],
)
def test_a_broken_collective_hangs_until_aborted(tmp_path, counts, hang, status):
    script = f"""
        assert nccl.ncclCommInitAll(comms, 2, None) == 0
        for rank, count in enumerate({counts}):
            all_reduce(rank, count)
        time.sleep(0.05)
        report(before=cudart.cudaStreamQuery(streams[0]))
        nccl.ncclCommAbort(c_void_p(comms[0]))
        report(after=cudart.cudaStreamSynchronize(streams[0]))
    """
    assert Job(tmp_path, BARE, NCCL_CLIENT, script, hang=hang).values == {"before": status, "after": 0}
