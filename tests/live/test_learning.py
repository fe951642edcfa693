"""Whether a job is learning: `nonfinite-loss` and `no-updates`, and their nearest healthy neighbours."""

import pytest
from harness import Run, train

QUICK = {"STALLWATCH_STUCK_AFTER": 2}
WARM_UP = """
model, x = mlp(16), torch.randn(8, 16)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
"""

GUARDS = {
    "skips backward": ("if not torch.isfinite(loss): continue", "loss.backward()", "what skips `backward()`"),
    "skips the optimizer": (
        "loss.nan_to_num().backward()",
        "if not model[0].weight.grad.isfinite().all(): continue",
        "`optimizer.step()` is not reached",
    ),
}


@pytest.mark.parametrize("guard", [pytest.param("skips backward", marks=pytest.mark.versions), "skips the optimizer"])
def test_batches_that_go_on_with_no_update(tmp_path, guard):
    first, second, advice = GUARDS[guard]
    script = f"""
        for step in range(10**9):
            time.sleep(0.01)
            optimizer.zero_grad()
            loss = model(x * (1 if step < 100 else float("nan"))).square().mean()  # culprit
            {first}
            {second}
            optimizer.step()
    """
    with Run(tmp_path, WARM_UP, script, env=QUICK) as run:
        run.wait_for("error[no-updates]")
    run.assert_first("no-updates", advice)
    assert run.rank["steps"] == 100


def test_long_validation_with_gradients_and_a_few_skipped_batches_are_not_reported(tmp_path):
    script = """
        def loss():
            time.sleep(0.01)
            return model(x).square().mean()
        for epoch in range(2):
            model.train()
            for step in range(100):
                value = loss()
                if step % 20 < 15:
                    optimizer.zero_grad(), value.backward(), optimizer.step()
            model.train(epoch == 0)
            for _ in running(3):
                loss().item()
    """
    run = train(tmp_path, WARM_UP, script, env=QUICK)
    assert "no-updates" not in run.stderr and "no-updates" not in [each["id"] for each in run.report["findings"]]
    assert run.rank["steps"] == 150


@pytest.mark.parametrize("has_gradients", ["trains", pytest.param("True", marks=pytest.mark.long)])
def test_a_loop_that_serves_both_phases_and_has_a_module_for_its_loss(tmp_path, has_gradients):
    script = f"""
        criterion = nn.MSELoss()
        for trains in [True, False]:
            model.train(trains)
            for _ in running(5):
                optimizer.zero_grad()
                with torch.set_grad_enabled({has_gradients}):
                    output = model(x)
                time.sleep(0.01)
                loss = criterion(output, x)
                if trains:
                    loss.backward(), optimizer.step()
    """
    run = train(tmp_path, WARM_UP, script, env=QUICK)
    assert "no-updates" not in run.stderr and run.rank["steps"] >= 8


def test_a_masked_logit_is_no_nan_loss_but_outputs_that_are_all_nan_are(tmp_path):
    script = """
        def steps(inputs, mask):
            for _ in running(2):
                logits = model(inputs).index_fill(1, torch.tensor(0), mask)
                logits.backward(torch.zeros_like(logits))
                optimizer.step(), time.sleep(0.01)
        steps(x, float("-inf")), steps(x, float("nan"))
        print("masked so far", file=sys.stderr, flush=True)
        steps(x * float("nan"), float("nan"))
    """
    masked, lost = train(tmp_path, WARM_UP, script).stderr.split("masked so far")
    assert "nonfinite-loss" not in masked and "error[nonfinite-loss]" in lost
