"""A process that has no work is not stuck, and `--kill-stuck` ends only what is."""

import os
import signal
import time

import pytest
from harness import Run, need_package, train
from idle_job import ARMED, TRIAL, assert_no_error

POOLS = {
    "ProcessPoolExecutor": """
        import concurrent.futures, multiprocessing
        with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
            print(list(pool.map(trial, [0.5, 5])))
    """,
    "a Pool whose workers have been replaced": """
        import multiprocessing
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=2) as pool:
            pool.map(time.sleep, [0.2] * 4, chunksize=1)
            print(pool.map(trial, [0.5, 5], chunksize=1))
    """,
    "a loop that reads a queue": """
        import multiprocessing
        context = multiprocessing.get_context("fork")
        tasks = context.Queue()
        def work():
            for seconds in iter(tasks.get, None):
                trial(seconds)
        workers = [context.Process(target=work) for _ in range(2)]
        for worker, seconds in zip(workers, [0.5, 5]):
            worker.start(), tasks.put(seconds)
        time.sleep(6)
        for worker in workers:
            tasks.put(None)
        for worker in workers:
            worker.join()
        print([0.5, 5] * all(worker.exitcode == 0 for worker in workers))
    """,
    "a loop that reads a queue, while another prepares its first trial": """
        import multiprocessing
        context = multiprocessing.get_context("fork")
        tasks, results = context.Queue(), context.Queue()
        def work():
            for seconds in iter(tasks.get, None):
                sum(1 for _ in running(seconds))
                trial(0.3), results.put(seconds)
        workers = [context.Process(target=work) for _ in range(2)]
        for worker, seconds in zip(workers, [0.5, 5]):
            worker.start(), tasks.put(seconds)
        print([results.get(), results.get()])
        for worker in workers:
            tasks.put(None)
    """,
}


@pytest.mark.parametrize("pool", POOLS)
def test_a_pool_worker_with_no_trial_left(tmp_path, pool):
    run = train(tmp_path, TRIAL, POOLS[pool], env=ARMED)
    assert_no_error(run)
    assert run.stdout == "[0.5, 5]\n"


def test_joblib_workers_while_the_parent_writes_results(tmp_path):
    need_package("joblib")
    script = """
        from joblib import Parallel, delayed
        print(Parallel(2)(delayed(trial)(seconds) for seconds in [1, 1]))
        time.sleep(5)
    """
    run = train(tmp_path, TRIAL, script, env=ARMED)
    assert_no_error(run)
    assert run.stdout == "[1, 1]\n"


SERVERS = {
    "threads": """
        import http.server, threading
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
        threading.Thread(target=trial, args=[0.5, threading.Timer(5, server.shutdown).start]).start()
        server.serve_forever()
    """,
    "asyncio": """
        import asyncio
        async def serve():
            async with await asyncio.start_server(print, "127.0.0.1", 0):
                trial(0.5)
                await asyncio.sleep(5)
        asyncio.run(serve())
    """,
    "asyncio on a Unix socket": """
        import asyncio
        async def serve():
            async with await asyncio.start_unix_server(print, "socket"):
                trial(0.5)
                await asyncio.sleep(5)
        asyncio.run(serve())
    """,
    "a scheduler that hands its jobs to a pool's thread": """
        import concurrent.futures, threading
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            pool.submit(trial, 0.5)
            threading.Event().wait(5.5)
    """,
}


@pytest.mark.parametrize("server", SERVERS)
def test_a_server_that_has_finished_training(tmp_path, server):
    assert_no_error(train(tmp_path, TRIAL, SERVERS[server], env=ARMED))


@pytest.mark.parametrize("own_group", [False, True])
def test_kill_stuck_ends_the_trial_that_hangs_and_spares_the_one_that_trains(tmp_path, own_group):
    script = f"""
        import multiprocessing
        def begin(work):
            if {own_group}:
                torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
            work()
        def train_until_told():
            while not os.path.exists("enough"):
                trial(0.1)
        context = multiprocessing.get_context("fork")
        hung = context.Process(target=begin, args=[lambda: trial(0.5, hang)])
        healthy = context.Process(target=begin, args=[train_until_told])
        healthy.start(), time.sleep(0.5), hung.start(), hung.join()
        time.sleep(1)
        open("enough", "w").close()
        healthy.join()
        print(hung.exitcode, healthy.exitcode)
    """
    run = train(tmp_path, TRIAL, script, env=ARMED)
    assert len(run.assert_first("stuck-step")["ranks"]) == 1
    assert run.stdout == f"{-signal.SIGTERM} 0\n"


HANGS = {
    "a pool's worker": """
        import multiprocessing
        multiprocessing.get_context("fork").Pool(2).apply(trial, [0.5, hang])
    """,
    "a server's thread": """
        import http.server, threading
        threading.Thread(target=trial, args=[0.5, hang]).start()
        http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler).serve_forever()
    """,
    "a rank 0 that started its peer": """
        rank = int(os.fork() == 0)
        torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
        trial(0.5, torch.distributed.barrier if rank else hang)
    """,
    "an event loop, beside a service that listens": """
        import asyncio, subprocess
        service = "import socket, time; port = socket.create_server(('127.0.0.1', 0)); time.sleep(1000)"
        subprocess.Popen([sys.executable, "-c", service])
        trial(0.5)
        asyncio.run(asyncio.sleep(1000))  # culprit
    """,
    "an event loop, after a tensor was shared through multiprocessing's own socket": """
        import asyncio
        torch.multiprocessing.SimpleQueue().put(torch.ones(1))
        trial(0.5)
        asyncio.run(asyncio.sleep(1000))  # culprit
    """,
    "a step that accepts a connection": """
        import socket
        model, port = mlp(16), socket.create_server(("127.0.0.1", 0))
        for step in range(50):
            loss = model(torch.ones(8, 16)).sum()
            port.accept() if step == 40 else time.sleep(0.02)  # culprit
            loss.backward()
    """,
}


@pytest.mark.parametrize("place", HANGS)
def test_a_hang_within_a_task_is_still_stuck(tmp_path, place):
    with Run(tmp_path, TRIAL, HANGS[place], env={"STALLWATCH_STUCK_AFTER": 2}) as run:
        run.wait_for("error[stuck-step]")
    run.assert_first("stuck-step")


def test_a_job_that_is_frozen_with_its_collector_has_no_slow_step_and_no_hang(tmp_path):
    script = """
        model, x = mlp(16), torch.ones(8, 16)
        for step in range(200):
            model(x).sum().backward()
            time.sleep(0.02)
            if step == 100:
                print("halfway", flush=True)
    """
    with Run(tmp_path, script, env=ARMED) as run:
        frozen = run.wait_for("halfway").processes()
        for pid in frozen:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(3)
        for pid in frozen:
            os.kill(pid, signal.SIGCONT)
        run.finish()
    assert (len(frozen), run.rank["steps"]) == (2, 200)
    assert {"slow-step", "stuck-step"} & {finding["id"] for finding in run.report["findings"]} == set()
