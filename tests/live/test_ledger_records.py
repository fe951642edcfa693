"""The records that the ledger rests on. The verdicts on such records are in tests/replay."""

import pytest
from harness import Run, train
from recorded import SMALL_JOB, Recorded, enum_name, wait_for_records


def states_at(seen: Recorded, line: str) -> list[str]:
    return [enum_name(each, "in_operator") for each in seen.all("sample") if seen.line(each.stack) == line]


@pytest.mark.versions
def test_a_sample_says_whether_the_thread_is_in_an_operator(tmp_path):
    script = """
        big = torch.randn(1200, 1200)
        step(), step()
        for _ in wanted("products"):
            big @ big
        for _ in wanted("sums"):
            sum(range(10**7))
        with torch.inference_mode():
            for _ in wanted("inference"):
                sum(range(10**7 + 1))
    """
    with Run(tmp_path, SMALL_JOB, script) as run:
        wait_for_records(run, "products", lambda seen: "OPERATOR_INSIDE" in states_at(seen, "big @ big"))
        wait_for_records(run, "sums", lambda seen: len(states_at(seen, "sum(range(10**7))")) > 5)
        wait_for_records(run, "inference", lambda seen: "OPERATOR_UNKNOWN" in states_at(seen, "sum(range(10**7 + 1))"))
        seen = Recorded(run.finish())
    assert set(states_at(seen, "sum(range(10**7))")) == {"OPERATOR_OUTSIDE"}


@pytest.mark.versions
def test_a_sample_in_a_quick_generator_has_its_caller(tmp_path):
    script = """
        step(), step()
        for _ in wanted("samples"):
            for _ in range(1000):
                sum(number * number for number in range(300))
    """

    def stacks_in_generator(seen):
        # PyTorch runs generators too, as it is imported.
        stacks = [seen.stacks[sample.stack] for sample in seen.all("sample")]
        own = [stack for stack in stacks if stack and b"number * number" in stack[0].source]
        return [[frame.function for frame in stack] for stack in own if stack[0].function == b"<genexpr>"]

    with Run(tmp_path, SMALL_JOB, script) as run:
        wait_for_records(run, "samples", lambda seen: len(stacks_in_generator(seen)) >= 40)
        seen = Recorded(run.finish())
    assert {tuple(stack) for stack in stacks_in_generator(seen)} == {(b"<genexpr>", b"<module>")}


@pytest.mark.versions
def test_a_profile_has_the_operators_of_forward_a_hook_and_the_optimizer(tmp_path):
    script = """
        def hook(gradient):
            for _ in range(7):
                gradient.cos()

        model[0].weight.register_hook(hook)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in wanted("profiles"):
            for _ in range(5):
                x.sin()
            step()
            optimizer.step()
    """
    with Run(tmp_path, SMALL_JOB, script) as run:
        wait_for_records(run, "profiles", lambda seen: seen.all("node_profile"))
        seen = Recorded(run.finish())
    profile = seen.all("node_profile")[0]
    counts = {(each.name.decode(), seen.line(each.stack)): each.count for each in profile.operators}
    assert counts["aten::sin", "x.sin()"] == 5
    assert counts["aten::cos", "gradient.cos()"] == 7
    assert counts["aten::linear", "model(batch).square().mean().backward()"] == 2
    assert counts["aten::add_", "optimizer.step()"] == 4
    # Neither the operators inside `linear`, nor those of autograd's own nodes, are listed.
    assert {"aten::addmm", "aten::mm"}.isdisjoint(name for name, _ in counts)
    assert profile.calls > sum(counts.values())


def test_a_profile_ends_early_in_a_step_that_holds_very_many_operators(tmp_path):
    script = """
        for _ in wanted("profiles"):
            for _ in range(250_000):
                x.neg()
            step()
    """
    with Run(tmp_path, SMALL_JOB, script) as run:
        wait_for_records(run, "profiles", lambda seen: seen.all("node_profile"))
        profile = Recorded(run.finish()).all("node_profile")[0]
    assert profile.is_partial
    assert 190_000 < profile.calls < 210_000


def test_no_callback_outlives_a_profile_that_ends_inside_the_engine_or_with_its_thread(tmp_path):
    script = """
        import ctypes, threading
        has_callbacks = ctypes.PyDLL("libtorch_cpu.so")["_ZN2at23hasThreadLocalCallbacksEv"]
        has_callbacks.restype = ctypes.c_bool
        # The shim removes its usual callback during backward, so any that is there then belongs to a profile.
        profiled = []
        model[0].weight.register_hook(lambda _: profiled.append(has_callbacks()))

        def fetch(_):
            leaf = torch.ones(1, requires_grad=True)
            leaf.register_hook(lambda gradient: [gradient.neg() for _ in range(210_000)] and None)
            leaf.sum().backward()
            return x

        def on_thread(work):
            thread = threading.Thread(target=work)
            thread.start(), thread.join()

        # Each thread ends after one step, so those that begin a profile never end it.
        for _ in range(150):
            on_thread(step), time.sleep(0.01)
        for batch in torch.utils.data.DataLoader(range(10**6), collate_fn=fetch):
            step(batch)
            if any(profiled):
                break
        for _ in range(8):
            step()
        print(profiled[-8:].count(True) <= 1)
    """
    assert train(tmp_path, SMALL_JOB, script).stdout == "True\n"


@pytest.mark.versions
def test_a_wait_for_the_gil_has_the_line_of_the_thread_that_runs(tmp_path):
    script = """
        import threading
        def spin():
            while not os.path.exists("enough of waiting"):
                sum(range(10**6))
        step(), step()
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        threading.Thread(target=spin).start()
        for _ in wanted("waiting"):
            step()
    """

    def holders(seen):
        return {seen.line(each.gil_holder) for each in seen.all("sample") if each.gil_holder}

    with Run(tmp_path, SMALL_JOB, script) as run:
        wait_for_records(run, "waiting", lambda seen: "sum(range(10**6))" in holders(seen))
        run.finish()


@pytest.mark.versions
@pytest.mark.parametrize(
    "loop",
    [
        "for batch in torch.utils.data.DataLoader([x] * 30, batch_size=None): model(batch), model(batch), rest()",
        "for _ in range(30): model(x), rest()",
        "for _ in range(30): head(model(x)), rest()",
        "sum(model(x).sum().item() + (rest() or 0) for _ in range(30))",
    ],
)
def test_a_job_without_backward_has_a_step_for_each_batch(tmp_path, loop):
    script = f"""
        head, rest = torch.nn.Tanh(), lambda: time.sleep(0.04)
        with torch.no_grad():
            {loop}
    """
    run = train(tmp_path, SMALL_JOB, script)
    assert run.rank["steps"] == 30
    assert "30 steps of inference" in run.stderr
    assert run.rank["phases_s"]["eval"] == 0


THREADS_THAT_INFER = """
    import threading
    def infer(batches):
        with torch.no_grad():
            for _ in range(batches):
                model(x), time.sleep(0.04)
    def in_thread(work, *arguments):
        thread = threading.Thread(target=work, args=arguments)
        thread.start()
        return thread
"""


@pytest.mark.versions
@pytest.mark.parametrize(
    "loop",
    [
        "in_thread(infer, 30).join()",
        "for _ in range(30): in_thread(infer, 1).join()",
        "in_thread(infer, 15).join(), infer(15)",
    ],
)
def test_inference_has_its_steps_on_any_thread(tmp_path, loop):
    run = train(tmp_path, SMALL_JOB, THREADS_THAT_INFER, loop)
    assert "30 steps of inference" in run.stderr
    assert "at once" not in run.stderr


def test_a_thread_that_serves_takes_over_from_one_that_warmed_the_model_up(tmp_path):
    script = """
        def serve():
            for _ in wanted("serving"):
                infer(1)
        infer(3)
        in_thread(serve).join()
    """
    with Run(tmp_path, SMALL_JOB, THREADS_THAT_INFER, script) as run:
        wait_for_records(run, "serving", lambda seen: len(seen.all("step")) > 10)
        run.finish()


def test_threads_that_infer_at_once_have_all_their_calls_counted(tmp_path):
    script = """
        turn = threading.Barrier(2)
        def serve():
            for _ in range(30):
                infer(1), turn.wait()
        other = in_thread(serve)
        serve(), other.join()
    """
    run = train(tmp_path, SMALL_JOB, THREADS_THAT_INFER, script)
    assert "60 steps of inference" in run.stderr
    assert "not seen: threads ran models at once" in run.stderr


@pytest.mark.parametrize("start", ["in_thread(prepare), consume()", "in_thread(consume), prepare()"])
def test_transforms_on_another_thread_are_no_steps_of_inference(tmp_path, start):
    script = """
        import queue
        made, transform = queue.Queue(1), torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Identity())
        def prepare():
            for _ in range(30):
                made.put(transform(x))
        def consume():
            for _ in range(30):
                made.get(), infer(1)
    """
    run = train(tmp_path, SMALL_JOB, THREADS_THAT_INFER, script, start)
    assert "30 steps of inference" in run.stderr
    assert "at once" not in run.stderr


@pytest.mark.versions
@pytest.mark.parametrize(
    ("loop", "steps", "starts"),
    [
        ("for _ in range(5): transform(x)\ninfer(30)", 30, 1),
        ("for _ in range(5): transform(x)\nin_thread(infer, 30).join()", 30, 1),
        ("for _ in range(30): [transform(x) for _ in range(16)], infer(1)", 30, 1),
        ("for _ in range(30): infer(1), other(x), other(x)", 30, 1),
        ("with torch.enable_grad(): model(x)\ninfer(29)", 30, 1),
        ("for batch in DataLoader(range(30)): (model, other)[batch.item() % 2](x), time.sleep(0.04)", 30, 1),
        ("for model in (model, other):\n    for _ in DataLoader(range(15)): infer(1)", 30, 2),
        ("for _ in range(3):\n    del model\n    model = build()\n    infer(10)", 30, 3),
        ("for _ in range(30):\n    model = build()\n    infer(1)", 30, 29),
        ("for _ in DataLoader(range(4)): infer(1)\ninfer(26)", 30, 1),
        # Nothing shows that the second model's first call is not the end of the first model's last batch.
        ("for model in (model, other): infer(15)", 29, 2),
        # The first head that is built may be the job's next model, until the backbone is called again.
        ("for _ in range(30): model(x), time.sleep(0.04), build()(x)", 31, 2),
    ],
)
def test_inference_counts_the_batches_of_models_and_starts_afresh_with_another(tmp_path, loop, steps, starts):
    script = """
        from torch.utils.data import DataLoader
        torch.set_grad_enabled(False)
        def build():
            return torch.nn.Linear(x.shape[1], 1)
        transform, other = torch.nn.Tanh(), build()
    """
    seen = Recorded(train(tmp_path, SMALL_JOB, THREADS_THAT_INFER, script, loop))
    assert (len(seen.steps), sum(step.starts_training for step in seen.steps)) == (steps, starts)


def test_each_call_of_a_compiled_function_is_a_batch(tmp_path):
    script = """
        run = torch.compile(lambda: model(x), backend="eager")
        with torch.no_grad():
            for _ in range(30):
                run(), time.sleep(0.04)
    """
    assert "30 steps of inference" in train(tmp_path, SMALL_JOB, script).stderr


def test_a_module_without_weights_has_steps_once_the_model_has_rested(tmp_path):
    script = """
        transform = torch.nn.Tanh()
        with torch.no_grad():
            model(x), transform(x), time.sleep(0.6), [transform(x) for _ in range(6)]
            for _ in range(30):
                transform(x), time.sleep(0.04)
    """
    assert "31 steps of inference" in train(tmp_path, SMALL_JOB, script).stderr


def test_a_few_calls_of_a_model_leave_no_trace(tmp_path):
    run = train(tmp_path, SMALL_JOB, "with torch.no_grad(): model(x), model(x)")
    assert "stallwatch" not in run.stderr
    assert not list(run.runs.glob("*"))


@pytest.mark.parametrize("record", ["installed/__init__.py,,\n", '"installed/__init__.py","",""\r\n'])
def test_a_package_that_pip_put_elsewhere_is_no_code_of_the_users(tmp_path, record):
    for name in ("installed", "own"):
        (tmp_path / "lib" / name).mkdir(parents=True)
        (tmp_path / "lib" / name / "__init__.py").write_text("import time\ndef rest(): time.sleep(0.05)\n")
    (tmp_path / "lib/installed-1.0.dist-info").mkdir()
    (tmp_path / "lib/installed-1.0.dist-info/RECORD").write_text(record)
    script = """
        sys.path.append(os.path.abspath("lib"))
        import installed, own
        step(), installed.rest(), own.rest(), step()
    """
    seen = Recorded(train(tmp_path, SMALL_JOB, "import sys", script))
    paths = {frame.file[frame.package_start :].decode() for frame in seen.frames if frame.function == b"rest"}
    assert paths == {"installed/__init__.py", str(tmp_path / "lib/own/__init__.py")}
