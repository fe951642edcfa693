"""The stand-in's CUPTI and NVML show what ran, with the limits of the real ones."""

from fake_gpu_job import BARE, MILLISECOND, Job, duration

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
