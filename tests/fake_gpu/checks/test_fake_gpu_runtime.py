"""The stand-in's streams, errors, devices and capture rules behave as CUDA's are documented to."""

import pytest
from fake_gpu_job import BARE, MILLISECOND, NOT_READY, Job, duration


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
