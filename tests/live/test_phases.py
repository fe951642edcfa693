"""The hooks mark steps and phases in the kinds of loop that people write. tests/replay/steps has more kinds."""

import pytest
from harness import Run, need, train
from recorded import SMALL_JOB, Recorded, enum_name, wait_for_records
from timed_job import OPTIMIZER, TIMED, assert_split

LOOPS = {
    "plain": (
        10,
        OPTIMIZER
        + """
for x in DataLoader(Batches(10)):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
    len(x), torch.jit.is_tracing(), time.sleep(0.02)
""",
    ),
    "closure": (
        10,
        OPTIMIZER
        + """
def closure():
    optimizer.zero_grad()
    loss = model(x).sum()
    loss.backward()
    return loss
for _ in range(10):
    optimizer.step(closure)
""",
    ),
    "two optimizers": (
        6,
        """
critic = Net()
first, second = SlowSgd(critic.parameters(), lr=0.01), SlowSgd(model.parameters(), lr=0.01)
for x in DataLoader(Batches(6)):
    first.zero_grad()
    critic(model(x).detach()).sum().backward()
    first.step()
    second.zero_grad()
    critic(model(x)).sum().backward()
    second.step()
""",
    ),
    "scaler that skips": (
        10,
        OPTIMIZER
        + """
scaler = torch.amp.GradScaler("cpu")
for n in range(10):
    optimizer.zero_grad()
    scaler.scale(model(x).sum()).backward()
    if n % 3 == 0:
        model.weight.grad.fill_(float("inf"))
    scaler.step(optimizer)
    scaler.update()
""",
    ),
    "validation": (
        8,
        OPTIMIZER
        + """
for epoch in range(2):
    model.train()
    for x in DataLoader(Batches(4)):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        for x in DataLoader(Batches(3, "eval")):
            model(x)
    next(iter(DataLoader([0]))) if epoch == 0 else os._exit(print(json.dumps(truth), flush=True) or 0)
""",
    ),
    "thread": (
        6,
        OPTIMIZER
        + """
import threading
def loop():
    for _ in range(6):
        loss = model(x).sum()
        loss.backward()
        optimizer.step()
thread = threading.Thread(target=loop)
thread.start()
thread.join()
""",
    ),
}


ON_ALL_VERSIONS = ("two optimizers", "scaler that skips", "validation")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.versions] * (n in ON_ALL_VERSIONS)) for n in LOOPS]
)
def test_loop(tmp_path, name):
    steps, loop = LOOPS[name]
    if "scaler" in name:
        need("cpu_scaler")
    run = train(tmp_path, TIMED, loop)
    assert run.rank["steps"] == steps
    assert_split(run)


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_is_backward_time_and_shown_apart(tmp_path, reentrant):
    run = train(
        tmp_path,
        TIMED,
        OPTIMIZER,
        f"""
        from torch.utils.checkpoint import checkpoint
        for _ in range(20):
            loss = checkpoint(lambda x: model(x).sin(), x.requires_grad_(), use_reentrant={reentrant}).sum()
            forward_s = truth["forward"]
            loss.backward()
            truth["backward"] += truth["forward"] - forward_s
            truth["forward"] = forward_s
            optimizer.step()
        """,
    )
    assert run.rank["steps"] == 20
    assert_split(run)
    assert run.rank["recompute_s"] > 0


def test_waits_are_charged_to_their_phase(tmp_path):
    run = train(
        tmp_path,
        TIMED,
        OPTIMIZER,
        """
        import queue, select, threading
        reader, writer = os.pipe()
        for x in DataLoader(Batches(5)):
            model(x).sum().backward()
            optimizer.step()
            threading.Event().wait(0.02)
            select.select([reader], [], [], 0.02)
            threading.Timer(0.1, os.write, [writer, b"x"]).start()
            os.read(reader, 1)
        """,
    )
    waits = run.rank["waits_s"]
    for phase, seconds in {"data": 0.1, "forward": 0.2, "backward": 0.3, "optimizer": 0.15}.items():
        assert seconds <= waits[phase]["sleep"] <= run.rank["phases_s"][phase]
    assert min(waits["other"][kind] for kind in ("lock", "poll")) >= 0.09 and waits["other"]["io"] > 0


def test_waiting_for_the_gil_is_timed_and_gets_its_line(tmp_path):
    """Each operator gives up the GIL, and the other thread then keeps it for a whole switch interval."""
    script = """
        import threading
        def hog():
            while True:
                pass
        step()
        sys.setswitchinterval(0.02)
        threading.Thread(target=hog, daemon=True).start()
        for _ in wanted("waits"):
            step()
        os._exit(0)
    """

    def has_waited_in_forward(seen):
        waits = [wait for wait in seen.all("wait") if enum_name(wait, "kind") == "WAIT_GIL"]
        waits = [wait for wait in waits if enum_name(wait, "phase") == "PHASE_FORWARD"]
        return sum(wait.duration_ns for wait in waits if seen.line(wait.stack).startswith("model(batch)")) >= 0.2e9

    with Run(tmp_path, SMALL_JOB, script) as run:
        wait_for_records(run, "waits", has_waited_in_forward)
        assert run.finish().rank["waits_s"]["forward"]["gil"] >= 0.1


@pytest.mark.versions
def test_compiling_changes_nothing_and_keeps_the_phases(tmp_path):
    need("compile")
    script = """
        from torch._dynamo.utils import counters
        torch.manual_seed(0)
        model, x = mlp(16), torch.randn(8, 16)
        optimizer = torch.optim.Adam(model.parameters())
        compiled, step = torch.compile(model, backend="aot_eager"), torch.compile(optimizer.step, backend="eager")
        for _ in range(40):
            loss = (compiled(x) - x).square().mean()
            loss.backward()
            step()
            optimizer.zero_grad()
        print(loss.item(), dict(counters["stats"]), sum(counters["graph_break"].values()))
    """
    run = train(tmp_path / "watched", script)
    assert run.stdout == train(tmp_path / "bare", script, watched=False).stdout
    assert run.rank["steps"] == 40
    assert min(run.rank["phases_s"][phase] for phase in ("compile", "forward", "backward", "optimizer")) > 0


def test_lightning_runs_forward_and_backward_inside_the_optimizer(tmp_path):
    run = train(
        tmp_path,
        TIMED,
        """
        import lightning

        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = model

            def training_step(self, batch, index):
                return self.net(batch).sum()

            def configure_optimizers(self):
                return SlowSgd(self.parameters(), lr=0.01)

        lightning.Trainer(
            accelerator="cpu", max_epochs=1, accumulate_grad_batches=2, logger=False, enable_checkpointing=False,
            enable_progress_bar=False, enable_model_summary=False,
        ).fit(Module(), DataLoader(Batches(20)))
        """,
    )
    assert run.rank["steps"] == 10
    assert_split(run)


def test_trainer_with_accumulation_evaluation_and_checkpoints(tmp_path):
    script = """
        from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
        model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=100, n_positions=16))
        rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(100, (16 * 20, 16))]
        arguments = TrainingArguments(
            "out", per_device_train_batch_size=8, gradient_accumulation_steps=2, num_train_epochs=1, use_cpu=True,
            eval_strategy="steps", eval_steps=8, save_steps=8, report_to=[],
        )
        Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:32]).train()
    """
    run = train(tmp_path, script)
    assert [step.backward_passes for step in Recorded(run).steps] == [2] * 20
    assert run.rank["phases_s"]["eval"] > 0
