"""The job's own loops may wait for good. One that waits for its next task rests, and a training loop hangs.

Each rest here has a hang beside it that waits in the very same call.
"""

import pytest
from harness import Run, train
from idle_job import ARMED, assert_no_error

LEARNING = """
import asyncio, copy, multiprocessing, queue, socket, threading
fork = multiprocessing.get_context("fork")
x = torch.ones(8, 16)

def build():
    model = mlp(16)
    return model, torch.optim.SGD(model.parameters(), lr=0.01)

def learn(model, optimizer, steps=1):
    for _ in range(steps):
        update(model, optimizer, x)

def learn_by_hand(model):
    model(x).sum().backward()

def feed(tasks, count):
    for task in range(count):
        tasks.put(task)
    return tasks

def launch(main):
    "Calls `main` as Fire does, from a library's loop."
    os.mkdir("site-packages"), sys.path.append(os.path.abspath("site-packages"))
    with open("site-packages/launcher.py", "w") as file:
        print("def run(main):", " while True:", "  return main()", sep=os.linesep, file=file)
    __import__("launcher").run(main)
"""

RESTS = {
    "a worker that trains in the loop that reads its tasks": """
        def work(tasks):
            while True:
                tasks.get()
                model, optimizer = build()
                for _ in range(20):
                    update(model, optimizer, x)
        build()
        fork.Process(target=work, args=[feed(fork.Queue(), 2)], daemon=True).start()
        time.sleep(6)
    """,
    "a worker that keeps its model, and reads at the end of its loop": """
        def work(tasks):
            model, _ = build()
            while True:
                optimizer = torch.optim.Adam(model.parameters())
                learn(model, optimizer, 20)
                tasks.get()
        build()
        fork.Process(target=work, args=[fork.Queue()], daemon=True).start()
        time.sleep(6)
    """,
    "a server's worker process": """
        import http.server
        def work(tasks):
            for _ in iter(tasks.get, None):
                learn(*build(), 20)
        build()
        fork.Process(target=work, args=[feed(fork.Queue(), 1)], daemon=True).start()
        server = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
        threading.Timer(6, server.shutdown).start()
        server.serve_forever()
    """,
    "a worker thread": """
        def work(tasks):
            for _ in iter(tasks.get, None):
                learn(*build(), 20)
        build()
        threading.Thread(target=work, args=[feed(queue.Queue(), 1)], daemon=True).start()
        time.sleep(6)
    """,
    "a server whose coroutine has trained, with a pause in each step": """
        async def fit(model, optimizer):
            for _ in range(20):
                learn(model, optimizer)
                await asyncio.sleep(0.02)
        async def serve():
            async with await asyncio.start_server(print, "127.0.0.1", 0):
                await fit(*build())
                await asyncio.sleep(5)
        asyncio.run(serve())
    """,
    "a server whose training was cancelled": """
        async def fit(model, optimizer):
            while True:
                learn(model, optimizer)
                await asyncio.sleep(0.02)
        async def serve():
            async with await asyncio.start_server(print, "127.0.0.1", 0):
                training = asyncio.create_task(fit(*build()))
                await asyncio.sleep(0.5)
                training.cancel()
                await asyncio.sleep(5)
        asyncio.run(serve())
    """,
    "a server's coroutine that waits for tasks": """
        async def work(tasks):
            while True:
                await tasks.get()
                learn(*build(), 20)
        async def serve():
            async with await asyncio.start_server(print, "127.0.0.1", 0):
                tasks = asyncio.Queue()
                tasks.put_nowait(0)
                worker = asyncio.create_task(work(tasks))
                await asyncio.sleep(6)
        build()
        asyncio.run(serve())
    """,
    "a server's coroutine that has trained, and goes on": """
        async def fit(model, optimizer):
            for _ in range(20):
                model(x).sum().backward(), optimizer.step()
            await asyncio.sleep(5)
        async def serve():
            async with await asyncio.start_server(print, "127.0.0.1", 0):
                model, optimizer = build()
                await fit(model, optimizer)
        asyncio.run(serve())
    """,
    "a worker that copies its optimizer for each task, and whose parent polls with a timeout": """
        def work(tasks, population):
            for _ in iter(tasks.get, None):
                learn(*copy.deepcopy(population), 20)
        worker = fork.Process(target=work, args=[feed(fork.Queue(), 1), build()], daemon=True)
        worker.start()
        for _ in range(20):
            worker.join(0.3)
    """,
    "a script that trains, and then accepts connections": """
        port = socket.create_server(("127.0.0.1", 0))
        model, optimizer = build()
        for _ in range(20):
            model(x).sum().backward(), optimizer.step()
        threading.Timer(5, socket.create_connection, [port.getsockname()]).start()
        port.accept()
    """,
    "a script that trains, and then takes requests from a queue": """
        port, requests = socket.create_server(("127.0.0.1", 0)), queue.Queue()
        learn(*build(), 20)
        threading.Timer(5, requests.put, [None]).start()
        while requests.get():
            pass
    """,
    "a main function that a library calls, which trains and then serves": """
        def main():
            learn(*build(), 20)
            port = socket.create_server(("127.0.0.1", 0))
            asyncio.run(asyncio.sleep(5))
        launch(main)
    """,
    "a worker that takes a fixed number of tasks": """
        def work(tasks):
            for _ in range(5):
                tasks.get()
                learn(*build(), 20)
        build()
        fork.Process(target=work, args=[feed(fork.Queue(), 1)], daemon=True).start()
        time.sleep(6)
    """,
    "a script that trains, and then serves": """
        port = socket.create_server(("127.0.0.1", 0))
        model, optimizer = build()
        for _ in range(20):
            learn(model, optimizer)
        asyncio.run(asyncio.sleep(5))
    """,
}

HANGS = {
    "a learner whose parent polls": """
        def work(batches):
            model, optimizer = build()
            while True:
                batches.get()  # culprit
                learn(model, optimizer, 5)
        fork.Process(target=work, args=[feed(fork.Queue(), 10)]).start()
        while True:
            time.sleep(0.1)
    """,
    "a learner that was forked with its model, and whose parent spins": """
        model, optimizer = build()
        def work(batches):
            for _ in iter(batches.get, None):  # culprit
                learn(model, optimizer)
        fork.Process(target=work, args=[feed(fork.Queue(), 20)]).start()
        while True:
            pass
    """,
    "a learner with no optimizer": """
        def work(batches):
            model = mlp(16)
            for _ in iter(batches.get, None):  # culprit
                learn_by_hand(model)
        fork.Process(target=work, args=[feed(fork.Queue(), 20)]).start()
        time.sleep(1000)
    """,
    "a learner's thread in a server": """
        def work(batches):
            for fold in range(5):
                model, optimizer = build()
                for _ in iter(batches.get, None):  # culprit
                    learn(model, optimizer)
        port = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=work, args=[feed(queue.Queue(), 20)]).start()
        time.sleep(1000)
    """,
    "a worker that its parent waits for": """
        def work(tasks):
            for _ in iter(tasks.get, None):  # culprit
                learn(*build(), 20)
        worker = fork.Process(target=work, args=[feed(fork.Queue(), 1)])
        worker.start(), worker.join()
    """,
    "a learner that makes its optimizer when the first batch comes": """
        def work(batches, made=None):
            while True:
                batches.get()  # culprit
                made = made or build()
                learn(*made)
        build()
        batches = fork.Queue()
        fork.Process(target=work, args=[batches]).start()
        for batch in range(20):
            batches.put(batch), time.sleep(0.1)
        time.sleep(1000)
    """,
    "a learner whose own feeding thread has ended, while another trains": """
        def work(batches):
            made = build()
            for _ in iter(batches.get, None):  # culprit
                learn(*made)
        build()
        fork.Process(target=work, args=[feed(queue.Queue(), 20)]).start()
        fork.Process(target=learn, args=[*build(), 10**9]).start()
        time.sleep(1000)
    """,
    "folds that wait for an evaluator, beside a port for metrics": """
        port, scores = socket.create_server(("127.0.0.1", 0)), queue.Queue()
        for fold in range(5):
            learn(*build(), 20)
            scores.get()  # culprit
    """,
    "the same folds in a main function that a library calls": """
        def main():
            port, scores = socket.create_server(("127.0.0.1", 0)), queue.Queue()
            for fold in range(5):
                learn(*build(), 20)
                scores.get()  # culprit
        launch(main)
    """,
    "the same folds in a child whose parent sleeps": """
        def work(scores):
            for fold in range(5):
                learn(*build(), 20)
                scores.get()  # culprit
        fork.Process(target=work, args=[fork.Queue()]).start()
        time.sleep(1000)
    """,
    "a child that waits for the result of a thread that has died": """
        def work():
            threading.Thread(target=lambda: (learn(*build(), 20), 1 / 0)).start()
            queue.Queue().get()  # culprit
        fork.Process(target=work).start()
        time.sleep(1000)
    """,
    "a loop that hands each step to a pool's thread": """
        import concurrent.futures
        made, batches = build(), feed(queue.Queue(), 20)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            while True:
                batches.get()  # culprit
                pool.submit(learn, *made).result()
    """,
    "a coroutine for each step, in a server": """
        async def take_step(model, optimizer, step):
            model(x).sum().backward(), optimizer.step(), time.sleep(0.02)
            await asyncio.sleep(1000 if step == 20 else 0)  # culprit
        async def serve():
            model, optimizer = build()
            async with await asyncio.start_server(print, "127.0.0.1", 0):
                for step in range(30):
                    await take_step(model, optimizer, step)
        asyncio.run(serve())
    """,
    "a step that runs an event loop, beside a port for metrics": """
        port = socket.create_server(("127.0.0.1", 0))
        model, optimizer = build()
        for step in range(30):
            learn(model, optimizer)
            asyncio.run(asyncio.sleep(1000 if step == 20 else 0))  # culprit
    """,
    "the same in a function that each step calls": """
        port = socket.create_server(("127.0.0.1", 0))
        model, optimizer = build()
        def take_step(step):
            learn(model, optimizer)
            asyncio.run(asyncio.sleep(1000 if step == 20 else 0))  # culprit
        for step in range(30):
            take_step(step)
    """,
    "a server's coroutine in the middle of its training": """
        async def fit(model, optimizer):
            results = asyncio.Queue(20)
            for step in range(30):
                model(x).sum().backward(), optimizer.step()
                await results.put(step)  # culprit
        async def serve():
            async with await asyncio.start_server(print, "127.0.0.1", 0):
                await fit(*build())
        asyncio.run(serve())
    """,
}


def cases(scripts):
    """Reading a coroutine's state differs between the versions of Python."""
    return [pytest.param(name, marks=[pytest.mark.versions] * ("coroutine" in name)) for name in scripts]


@pytest.mark.parametrize("name", cases(RESTS))
def test_a_loop_that_has_finished_its_training_rests(tmp_path, name):
    run = train(tmp_path, LEARNING, RESTS[name], env=ARMED)
    assert_no_error(run)
    assert max(rank["steps"] for rank in run.report["ranks"]) >= 2


@pytest.mark.parametrize("name", cases(HANGS))
def test_a_training_loop_that_waits_is_stuck(tmp_path, name):
    with Run(tmp_path, LEARNING, HANGS[name], env={"STALLWATCH_STUCK_AFTER": 2}) as run:
        run.wait_for("error[stuck-step]")
    run.assert_first("stuck-step")
