"""The records that show whether a job learns. The verdicts are in tests/replay/nonfinite-loss and no-updates."""

import pytest
from harness import Run, need, train
from recorded import SMALL_JOB, Recorded, enum_name, wait_for_records

# The shim looks at the loss of every pass only if the passes are slow.
BACKWARD = """
def backward(root):
    time.sleep(0.1)
    root.backward(torch.zeros_like(root))

nan, inf = float("nan"), float("inf")
"""


@pytest.mark.versions
def test_the_loss_is_classified_in_each_type_and_masked_logits_are_finite(tmp_path):
    script = """
        for dtype in [torch.float32, torch.bfloat16, torch.float16, torch.float64]:
            backward(model(x).mean().to(dtype))
            backward((model(x).mean() + nan).to(dtype))
            backward((model(x).mean() + inf).to(dtype))
        backward(model(x).index_fill(1, torch.tensor(0), -inf))
        backward(model(x).index_fill(1, torch.tensor(0), nan))
        (model(x).mean() * nan).item()
        backward(model(x).mean())
        backward(model(x) * nan)
    """
    seen = Recorded(train(tmp_path, SMALL_JOB, BACKWARD, script))
    kinds = [enum_name(loss, "kind") for loss in seen.all("loss")]
    assert kinds == ["FINITE", "NOT_A_NUMBER", "INFINITE"] * 4 + ["FINITE", "NOT_A_NUMBER"]
    assert {seen.line(loss.stack) for loss in seen.all("loss")} == {"root.backward(torch.zeros_like(root))"}


def test_one_bad_batch_among_quick_passes_ends_with_the_next_pass(tmp_path):
    script = """
        backward(model(x).mean())
        time.sleep(0.1)
        for factor in [nan, 1]:
            (model(x).mean() * factor).backward()
    """
    seen = Recorded(train(tmp_path, SMALL_JOB, BACKWARD, script))
    assert [enum_name(loss, "kind") for loss in seen.all("loss")] == ["FINITE", "NOT_A_NUMBER", "FINITE"]


@pytest.mark.versions
def test_updates_that_a_scaler_skips_are_marked(tmp_path):
    need("cpu_scaler")
    script = """
        optimizer, scaler = torch.optim.SGD(model.parameters(), lr=1e-3), torch.amp.GradScaler("cpu", init_scale=2)
        for number in range(9):
            optimizer.zero_grad()
            scaler.scale(model(x).mean()).backward()
            if number % 3 == 1:
                model[0].bias.grad.fill_(float("inf"))
            scaler.step(optimizer)
            scaler.update()
    """
    steps = Recorded(train(tmp_path, SMALL_JOB, script)).steps
    assert [step.skipped_update for step in steps] == [False, True, False] * 3


@pytest.mark.versions
def test_passes_that_feed_no_update_are_counted_with_their_line(tmp_path):
    script = """
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        for number, _ in enumerate(wanted("passes")):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            if number < 100:
                loss.backward()
                optimizer.step()
    """

    def many_unused(seen):
        return [pulse.unused_passes for pulse in seen.all("pulse") if pulse.unused_passes.passes >= 30]

    with Run(tmp_path, SMALL_JOB, script) as run:
        unused = wait_for_records(run, "passes", many_unused)[-1]
        seen = Recorded(run.finish())
    assert (unused.has_ever_updated, unused.goes_backward, unused.clears_gradients) == (True, False, True)
    assert (seen.line(unused.stack), run.rank["steps"]) == ("loss = model(x).square().mean()", 100)
