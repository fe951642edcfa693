"""`exit` tears CUPTI down, which must not happen while the shim's thread is inside it."""

from gpu_job import GPU_MODEL, blind_spots, errors, mode
from harness import train

# It leaves text in one of C's buffers, and adds an exit handler that removes the file `handler-is-due`.
EXIT_WITH_WORK_QUEUED = """
import ctypes
for _ in range(3):
    update(model, optimizer, x).item()
libc = ctypes.CDLL(None)
libc.fopen.restype = libc.strdup.restype = ctypes.c_void_p
libc.fputs(b"flushed", ctypes.c_void_p(libc.fopen(b"buffered", b"w")))
open("handler-is-due", "w").close()
libc.__cxa_atexit(libc.unlink, ctypes.c_void_p(libc.strdup(b"handler-is-due")), None)
torch.cuda._sleep(1)
sys.exit(7)
"""


def exit_with_work_queued(folder, **gpu):
    # This CUPTI waits for the last kernel as it is switched off, and aborts if it is torn down meanwhile.
    run = train(folder, GPU_MODEL, EXIT_WITH_WORK_QUEUED, gpu={"cupti": "waits", **gpu}, env=mode("always"), status=7)
    assert (folder / "buffered").read_text() == "flushed"
    assert run.rank["steps"] == 3 and "CUPTI" not in blind_spots(run)
    assert errors(run) == []


def test_exit_waits_while_cupti_waits_for_queued_work(tmp_path):
    exit_with_work_queued(tmp_path, kernel_us="spin_kernel=5000000")
    assert not (tmp_path / "handler-is-due").exists()


def test_exit_keeps_its_status_and_output_when_cupti_never_returns(tmp_path):
    exit_with_work_queued(tmp_path, hang="spin_kernel")
    assert (tmp_path / "handler-is-due").exists()
