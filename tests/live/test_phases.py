"""Steps and phases in the kinds of loop that people write."""

import pytest
from harness import MODEL, need, need_package, train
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
    "accumulation": (
        4,
        OPTIMIZER
        + """
for n, x in enumerate(DataLoader(Batches(12))):
    model(x).sum().backward()
    if n % 3 == 2:
        optimizer.step()
        optimizer.zero_grad()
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
    "no optimizer": (
        10,
        """
for _ in range(10):
    model(x).sum().backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight -= 0.01 * weight.grad
            weight.grad = None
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
    for n in range(6):
        loss = model(x).sum()
        truth["forward"] *= n > 0  # until its first backward pass, nothing says that this thread trains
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


@pytest.mark.long
@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_is_backward_time_and_shown_apart(tmp_path, reentrant):
    run = train(
        tmp_path,
        TIMED,
        OPTIMIZER,
        f"""
        from torch.utils.checkpoint import checkpoint
        for _ in range(20):
            checkpoint(lambda x: model(x).sin(), x.requires_grad_(), use_reentrant={reentrant}).sum().backward()
            optimizer.step()
        truth["forward"] /= 2
        truth["backward"] += truth["forward"]
        """,
    )
    assert run.rank["steps"] == 20
    assert_split(run)
    assert run.rank["recompute_s"] == pytest.approx(run.rank["phases_s"]["forward"], rel=0.5)
    run.assert_healthy()


@pytest.mark.long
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
    assert min(waits["other"][kind] for kind in ("lock", "poll", "io")) >= 0.05


@pytest.mark.long
def test_waiting_for_the_gil_is_seen(tmp_path):
    run = train(
        tmp_path,
        """
        import threading
        def hog():
            while True:
                pass
        model, x = mlp(64), torch.ones(64, 64)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        threading.Thread(target=hog, daemon=True).start()
        for _ in range(30):
            update(model, optimizer, x)
        os._exit(0)
        """,
    )
    assert run.rank["waits_s"]["forward"]["gil"] > 0.004


@pytest.mark.long
@pytest.mark.versions
def test_compiling_changes_nothing_and_is_no_stall(tmp_path):
    need("compile")
    script = """
        from torch._dynamo.utils import counters
        torch.manual_seed(0)
        model, x = mlp(), torch.randn(256, 512)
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
    assert run.assert_healthy().rank["steps"] == 40
    assert min(run.rank["phases_s"][phase] for phase in ("compile", "forward", "backward", "optimizer")) > 0


@pytest.mark.long
def test_lightning_runs_forward_and_backward_inside_the_optimizer(tmp_path):
    need_package("lightning")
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
    assert_split(run, slack=0.4)


def test_trainer_with_accumulation_evaluation_and_checkpoints_is_healthy(tmp_path):
    need_package("transformers")
    run = train(
        tmp_path,
        """
        from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
        model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=128, n_head=4, vocab_size=1000, n_positions=128))
        rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(1000, (16 * 20, 128))]
        arguments = TrainingArguments(
            "out", per_device_train_batch_size=8, gradient_accumulation_steps=2, num_train_epochs=1, use_cpu=True,
            eval_strategy="steps", eval_steps=8, save_steps=8, report_to=[],
        )
        Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:32]).train()
        """,
    )
    assert run.assert_healthy().rank["steps"] == 20
    assert run.rank["phases_s"]["eval"] > 0


@pytest.mark.long
def test_validation_with_neither_a_loader_nor_no_grad_is_no_warning(tmp_path):
    script = """
        for step in range(40):
            update(model, optimizer, x[:64])
            until = time.monotonic() + 1.5 * (step == 30)
            while time.monotonic() < until:
                model(x[:8]).sum().item()
    """
    run = train(tmp_path, MODEL, script).assert_healthy()
    assert any("torch.no_grad()" in finding["help"] for finding in run.report["findings"])
