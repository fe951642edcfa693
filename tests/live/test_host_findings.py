"""Each host-side finding fires on its fault, and stays quiet on its nearest healthy neighbour."""

import os

import pytest
from harness import MODEL, need, train


def loop(body="pass", before="", seconds=4, steps=8):
    head = f"for step in running({seconds}, {steps}):\n    loss = update(model, optimizer, x)"
    return f"{MODEL}{before}\n{head}\n    {body}\n"


def test_one_slow_step(tmp_path):
    body = "for _ in running(3) if step == 20 else []: sum(range(10**6))  # culprit"
    finding = train(tmp_path, loop(body, steps=30)).assert_first("slow-step", "computes")
    assert finding["first_step"] == 22


@pytest.mark.long
def test_one_checkpoint_is_a_note(tmp_path):
    before = "class Big:\n    def __reduce__(self):\n        time.sleep(2)\n        return int, ()"
    run = train(tmp_path, loop("if step == 20: torch.save(Big(), 'last.pt')", before, steps=30)).assert_healthy()
    assert "slow-step" in [finding["id"] for finding in run.report["findings"]]


def test_slowdown_names_the_line_that_grew(tmp_path):
    script = """
        model, x = mlp(64), torch.randn(64, 64)
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        history = torch.randn(1, 4096)
        for step in running(10):
            loss = model(x).square().mean()
            history = torch.cat([history, history[-1:].expand(2, -1)]).sin()  # culprit
            loss.backward()
            optimizer.step()
    """
    train(tmp_path, script).assert_first("slowdown", "forward grew most")


@pytest.mark.long
def test_steps_of_uneven_length_are_no_slowdown(tmp_path):
    script = MODEL + "for _ in running(9):\n    update(model, optimizer, x[: torch.randint(32, 512, ())])"
    train(tmp_path, script).assert_healthy()


def test_saving_in_every_step(tmp_path):
    script = loop("torch.save(state, 'last.pt')  # culprit", "state = [torch.ones(1 << 20) for _ in range(20)]")
    train(tmp_path, script).assert_first("loop-overhead", "saving takes")


@pytest.mark.long
def test_loader_of_ones_own_gets_its_line(tmp_path):
    before = "def batches():\n    while True:\n        time.sleep(0.1)  # culprit\n        yield x\nsource = batches()"
    train(tmp_path, loop("next(source)", before)).assert_first("loop-overhead", "time.sleep(0.1)")


def test_clipping_averaging_and_rare_saves_are_no_overhead(tmp_path):
    body = """nn.utils.clip_grad_norm_(model.parameters(), 1)
    for mean, weight in zip(average, model.parameters()):
        mean.lerp_(weight.detach(), 0.01)
    print(loss.item())
    if step % 50 == 0: torch.save(model.state_dict(), 'last.pt')"""
    train(tmp_path, loop(body, "average = [w.detach().clone() for w in model.parameters()]")).assert_healthy()


HEAP = "import gc\nheap = [[n] for n in range(500_000)]"


def test_collecting_garbage_in_every_step(tmp_path):
    run = train(tmp_path, loop("gc.collect()  # culprit", HEAP))
    run.assert_first("gc-pause", "asks for it")
    assert run.alerts == ["gc-pause"]


@pytest.mark.long
def test_collecting_garbage_twice_is_healthy(tmp_path):
    train(tmp_path, loop("if step in (10, 20): gc.collect()", HEAP, steps=30)).assert_healthy()


COMPILED = """
model = mlp(64)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
compiled = torch.compile(model, backend="aot_eager", dynamic=%s)
for step in running(3, 12):
    compiled(torch.ones(8 + step %% 7, 64)).sum().backward()  # culprit
    optimizer.step()
"""


@pytest.mark.parametrize("dynamic", [pytest.param(False, marks=pytest.mark.versions), None])
def test_recompiling_for_every_shape_but_not_once_for_all(tmp_path, dynamic):
    need("compile")
    run = train(tmp_path, COMPILED % dynamic)
    if dynamic is None:
        run.assert_healthy()
    else:
        run.assert_first("recompile", "size mismatch")


@pytest.mark.versions
def test_anomaly_detection_left_on(tmp_path):
    train(tmp_path, loop(before="torch.autograd.set_detect_anomaly(True)  # culprit")).assert_first("debug-mode")


@pytest.mark.long
def test_anomaly_detection_for_one_step(tmp_path):
    before = "with torch.autograd.detect_anomaly():\n    update(model, optimizer, x)"
    train(tmp_path, loop(before=before)).assert_healthy()


ONE_CORE = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_more_threads_than_the_affinity_allows(tmp_path):
    run = train(tmp_path, ONE_CORE, loop(before="torch.set_num_threads(4)"))
    contention = [finding for finding in run.report["findings"] if finding["id"] == "cpu-contention"]
    if contention and "other programs" in contention[0]["help"]:
        pytest.skip("other programs had that core")
    run.assert_first("cpu-contention", "affinity", "OMP_NUM_THREADS=1")


@pytest.mark.long
def test_one_thread_on_one_core_is_healthy(tmp_path):
    train(tmp_path, ONE_CORE, loop()).assert_healthy()


# Where fresh pages are dear, as in a virtual machine, the growing itself is a cost.
GROWTH = {"STALLWATCH_GROWTH_MIB": 100, "STALLWATCH_IGNORE": "loop-overhead,data-starved,slowdown"}
PACED = """
model, x = mlp(64), torch.randn(64, 64)
model.register_forward_hook(lambda *_: sum(range(10**6)) and None)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
kept = []
"""


def test_kept_tensors(tmp_path):
    script = PACED + "for _ in running(5, 100):\n    update(model, optimizer, x)\n    kept.append(torch.ones(1 << 19))"
    train(tmp_path, script, env=GROWTH).assert_first("memory-growth", "training process", "limit in")


@pytest.mark.long
def test_growth_in_a_worker(tmp_path):
    script = """
        class Caching(Dataset):
            def __len__(self):
                return 10**6

            def __getitem__(self, index):
                kept.append(torch.ones(1 << 19))
                return x

        for _, batch in zip(running(8, 100), DataLoader(Caching(), batch_size=None, num_workers=1)):
            update(model, optimizer, batch)
    """
    train(tmp_path, PACED, script, env={**GROWTH, "STALLWATCH_IGNORE": "data-starved"}).assert_first(
        "memory-growth", "workers"
    )


@pytest.mark.long
def test_cache_that_fills_at_once_is_no_growth(tmp_path):
    body = "update(model, optimizer, x)\n    if 40 <= step < 44: kept.append(torch.ones(1 << 24))"
    train(tmp_path, PACED + f"for step in running(5, 100):\n    {body}", env=GROWTH).assert_healthy()


@pytest.mark.parametrize("dtype", [pytest.param("float32", marks=pytest.mark.versions), "bfloat16", "float64"])
def test_loss_that_turns_nan(tmp_path, dtype):
    script = f"""
        for step in range(30):
            loss = (model(x) - x).square().mean().to(torch.{dtype})
            (loss * (float("nan") if step >= 10 else 1)).backward()  # culprit
            optimizer.step()
            time.sleep(0.005)
    """
    assert train(tmp_path, MODEL, script).assert_first("nonfinite-loss", "NaN")["first_step"] == 11


@pytest.mark.long
def test_nan_metric_and_one_bad_batch_are_healthy(tmp_path):
    body = "(loss * float('nan')).item()\n    if step == 5: (loss.detach().requires_grad_() / 0).backward()"
    train(tmp_path, loop(body, seconds=1, steps=15)).assert_healthy()


@pytest.mark.long
def test_scaler_that_skips_every_update(tmp_path):
    need("cpu_scaler")
    script = """
        scaler = torch.amp.GradScaler("cpu")
        model[0].bias.register_hook(lambda gradient: gradient / 0)
        for _ in range(40):
            optimizer.zero_grad()
            scaler.scale(model(x).mean()).backward()
            scaler.step(optimizer)
            scaler.update()
    """
    train(tmp_path, MODEL, script).assert_first("nonfinite-loss", "GradScaler")


def test_several_faults_are_ranked_by_cost(tmp_path):
    script = """
        class Samples(Dataset):
            def __len__(self):
                return 16

            def __getitem__(self, index):
                time.sleep(0.12)
                return x[:8]

        for batch in DataLoader(Samples(), batch_size=None):
            update(model, optimizer, batch)
            time.sleep(0.2)
    """
    run = train(tmp_path, MODEL, script)
    assert [finding["id"] for finding in run.warnings] == ["loop-overhead", "data-starved"]


@pytest.mark.versions
def test_fallback_for_want_of_a_driver_is_the_users_only_if_they_asked(tmp_path):
    need("cuda_build")
    if os.path.exists("/dev/nvidiactl"):
        pytest.skip("needs a machine without a GPU")
    steps = (
        MODEL + "optimizer = torch.optim.Adam(model.parameters())\nfor _ in range(10): update(model, optimizer, x)\n"
    )
    asks = "print(torch.cuda.is_available())\ndevice = 'cuda' if torch.cuda.is_available() else 'cpu'  # culprit\n"
    train(tmp_path / "asks", asks, steps, gpu=False).assert_first("cpu-fallback", "driver")
    train(tmp_path / "silent", steps, gpu=False).assert_healthy()
    train(tmp_path / "hidden", asks, steps, gpu=None).assert_healthy()
