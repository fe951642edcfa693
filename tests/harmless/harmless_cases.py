"""Awkward things that a job does, run as one job after the definitions in harmless.py.

Each case prints what it saw, which must not depend on timing.
"""
# ruff: noqa: F821

import cProfile
import ctypes
import errno
import faulthandler
import io
import os
import pdb
import pstats
import signal
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch

libc = ctypes.CDLL(None, use_errno=True)


def run_threads(count, target):
    threads = [threading.Thread(target=target) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def case_nothing_is_added_to_the_process():
    print("descriptors", sorted(os.listdir("/proc/self/fd")), "threads", len(os.listdir("/proc/self/task")))
    with open("/proc/self/status") as status:
        print([line for line in status if line.startswith(("SigBlk", "SigIgn", "SigCgt", "Umask"))])
    try:
        os.wait()
    except ChildProcessError:
        print("no child")


def case_closing_and_reusing_all_descriptors():
    os.closerange(3, 1024)
    files = [os.open(f"file{number}", os.O_RDWR | os.O_CREAT) for number in range(32)]
    epoch(workers=1)
    time.sleep(0.6)  # so that the next step is one in which the shim looks about
    step()
    print("reused", files == list(range(3, 35)), "written", sum(os.fstat(file).st_size for file in files))


def case_optimizer():
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in DataLoader(x, batch_size=8, shuffle=True):
        update(model, optimizer, batch)
    print("next random number", torch.rand(()).item())


def case_fork_in_mid_step():
    children = []

    def fork(*_):
        children.append(os.fork())

    for register in [model[1].register_forward_hook, model[0].weight.register_hook]:
        with register(fork):
            step()
        if children[-1] == 0:
            print("child", weights(), flush=True)
            os._exit(5)
        print("status", os.waitpid(children[-1], 0)[1] >> 8, flush=True)


def case_fork_from_threads():
    def fork():
        return os.waitpid(os.fork() or time.sleep(0.01) or os._exit(6), 0)[1] >> 8

    with ThreadPoolExecutor(4) as pool:
        statuses = [pool.submit(fork) for _ in range(8)]
        while not all(status.done() for status in statuses):
            model(x).sum().backward()
    print("statuses", [status.result() for status in statuses])


def case_subprocess():
    print("inherited", subprocess.check_output(["ls", "/proc/self/fd"], close_fds=False))
    print(subprocess.run("yes | head -1; exit 4", shell=True, capture_output=True), os.system("exit 2"))
    try:
        subprocess.run(["./absent"])  # the vfork child leaves by _exit
    except OSError as error:
        print(error)


def case_thousands_of_short_threads():
    done = []
    together = threading.Barrier(50)  # more than the shim has slots

    def work():
        torch.ones((), requires_grad=True).backward()
        done.append(together.wait())

    for _ in range(40):
        run_threads(50, work)
    print("finished", len(done))


def case_thread_cancellation_in_a_wrapped_wait():
    train = ctypes.CFUNCTYPE(None)(step)
    print("cancelled", [ctypes.CDLL("../cancelled_thread.so").CancelInWait(train, wait) for wait in range(5)])


def case_signals_and_eintr():
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
    epoch()
    pipe, room = os.pipe(), ctypes.create_string_buffer(64)
    libc.sem_init(room, 0, 0)
    calls = [(libc.nanosleep, struct.pack("ll", 1000, 0), None), (libc.poll, None, 0, -1), (libc.sem_wait, room)]
    for function, *arguments in [*calls, (libc.read, pipe[0], room, 1)]:
        print(function(*arguments), errno.errorcode[ctypes.get_errno()])
    signal.setitimer(signal.ITIMER_REAL, 0)


def case_a_signal_handler_that_writes_amid_calls():
    """The handler's write can count as a wait, whose stack is taken while a frame is half pushed or popped."""

    def descend(depth):
        return 1 + descend(depth - 1) if depth else 0

    reader, writer = os.pipe2(os.O_NONBLOCK)
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.setitimer(signal.ITIMER_REAL, 0.0001, 0.0001)
    calls = sum(descend(800) for _ in range(5000))
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.set_wakeup_fd(-1)
    print("calls", calls, "woken", len(os.read(reader, 100)))


def case_errno():
    calls = [(libc.usleep, 20_000), (libc.poll, None, 0, 20), (libc.write, 1, b"", 0), (libc.fdatasync, -1)]
    for function, *arguments in [*calls, (libc.read, -1, None, 0), (libc.open, b"absent", 0)]:
        ctypes.set_errno(errno.EDOM)
        print(function(*arguments), errno.errorcode[ctypes.get_errno()])


def case_beside_torch_profiler():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        epoch()
    print(sorted((event.key, event.count) for event in profile.key_averages()))


def case_beside_cprofile():
    with cProfile.Profile() as profile:
        epoch()
    calls = pstats.Stats(profile).stats.items()
    print(sorted((name, row[0]) for (file, _, name), row in calls if name in ("step", "backward", "forward")))


def case_beside_pdb():
    said = io.StringIO()
    commands = io.StringIO("next\nnext\nnext\np batch.shape\ncontinue\n")
    pdb.Pdb(stdin=commands, stdout=said, nosigint=True, readrc=False).runcall(step)
    print(said.getvalue().replace(os.getcwd(), ""))


def case_beside_faulthandler():
    with open("stacks", "w+") as file:
        faulthandler.register(signal.SIGUSR1, file, all_threads=False)
        with model[0].weight.register_hook(lambda _: signal.raise_signal(signal.SIGUSR1)):
            step()
        faulthandler.unregister(signal.SIGUSR1)
        file.seek(0)
        print(file.read().replace(os.getcwd(), ""))


def case_own_libstdcxx():
    with open("/proc/self/maps") as maps:
        libraries = {line.split()[-1] for line in maps if ".so" in line and "libstallwatch" not in line}
    print([os.path.relpath(path) for path in libraries if "libstdc++" in path], sorted(libraries))


# Last, since gRPC keeps threads and descriptors.
def case_own_protobuf_and_grpc():
    import grpc
    from google.protobuf.wrappers_pb2 import StringValue

    server = grpc.server(ThreadPoolExecutor(1))
    method = grpc.unary_unary_rpc_method_handler(lambda request, _: step() or request)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Job", {"Echo": method})])
    server.add_insecure_port("unix:echo.sock")
    server.start()
    with grpc.insecure_channel("unix:echo.sock") as channel:
        answer = channel.unary_unary("/Job/Echo")(StringValue(value="echoed").SerializeToString())
    server.stop(None).wait()
    print(StringValue.FromString(answer).value)


for case_name, case in list(globals().items()):
    if case_name.startswith("case_"):
        print("==", case_name[len("case_") :], flush=True)
        step()
        case()
        step()
        print("weights", weights(), flush=True)
sys.exit(3)
