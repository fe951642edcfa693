"""A known version has every hook. An unknown one keeps those that work, and names the rest in one line."""

import re
import subprocess

import pytest
from harness import PRELUDE, SHIM, Run, train

STEPS = """
model = mlp(16)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for batch in DataLoader(torch.ones(8, 16)):
    update(model, optimizer, batch)
"""

# Changes torch._C just before the shim looks at it, as a later release might.
CHANGED = """
import sys
def change(frame, event, builtin):
    if event == "c_call" and builtin.__name__ == "_initExtension":
        sys.setprofile(None)
        core = sys.modules["torch._C"]
        %s
sys.setprofile(change)
"""
MODULE_CALLS = "core._get_tracing_state, core._is_tracing = lambda: None, lambda: False"
ENGINE = (
    "real = core._ImperativeEngine(); core._ImperativeEngine = type('Engine', (), "
    "{'run_backward': lambda _, *a, **k: real.run_backward(*a, **k)})"
)

# A PyTorch that takes our callbacks and never calls them, as it would if their struct had changed.
DEAF = """
long _ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE(void) { return 1; }
void _ZN2at14removeCallbackEm(void) {}
"""


def the_one_line(run) -> str:
    (line,) = [line for line in run.stderr.splitlines() if "cannot hook" in line]
    (spot,) = run.report["blind_spots"]
    assert spot in line and "error[" not in run.stderr
    return line


@pytest.mark.versions
def test_every_hook_is_on_and_a_hang_gets_its_line(tmp_path):
    hang = "import ctypes\nctypes.PyDLL(None).pause()"
    with Run(tmp_path, STEPS, hang, env={"STALLWATCH_STUCK_AFTER": 2}) as run:
        run.wait_for("error[stuck-step]")
    stuck = [finding for finding in run.warnings if finding["id"] == "stuck-step"]
    assert stuck[-1]["location"]["source"] == "ctypes.PyDLL(None).pause()"
    assert run.rank["steps"] == 8
    known = r".* in PyTorch 2\.0\.\S+ on Python \S+: torch\.compile \([^)]*\)"
    assert [spot for spot in run.report["blind_spots"] if not re.fullmatch(known, spot)] == []


def test_changed_builtins_are_named_together_and_steps_still_count(tmp_path):
    run = train(tmp_path, STEPS, prelude=CHANGED % f"{MODULE_CALLS}; {ENGINE}" + PRELUDE)
    line = the_one_line(run)
    assert "module calls (" in line and "backward (" in line and "loaders" not in line
    assert run.rank["steps"] == 8
    assert min(run.rank["phases_s"][phase] for phase in ("data", "optimizer")) > 0


def test_module_calls_are_tested_once_training_begins(tmp_path):
    run = train(tmp_path, STEPS, prelude=CHANGED % MODULE_CALLS + PRELUDE)
    assert the_one_line(run).endswith(": module calls (validation may count as other time)")
    assert run.rank["phases_s"]["backward"] > 0


def test_callbacks_that_fail_their_self_test_leave_forward_and_backward(tmp_path):
    library = tmp_path / "deaf.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=DEAF, text=True, check=True)
    run = train(tmp_path, STEPS, env={"LD_PRELOAD": f"{SHIM}:{library}"})
    line = the_one_line(run)
    assert "loaders, optimizers" in line and "module calls" not in line
    assert run.rank["steps"] == 8
    assert min(run.rank["phases_s"][phase] for phase in ("forward", "backward")) > 0
