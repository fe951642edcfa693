"""A Jupyter kernel that is started under `stallwatch run`."""

import json

import pytest
from harness import CLI, MODEL, PRELUDE, PYTHON, need_package, train

# The client is not watched. A number among the cells is a pause in which the user thinks.
CLIENT = """
import json, os, sys, time
from jupyter_client import KernelManager

command, cells = json.loads(os.environ.pop("NOTEBOOK"))
manager = KernelManager(transport="ipc", ip="kernel")
manager.kernel_spec.argv = [*command, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
manager.start_kernel()
client = manager.client()
client.start_channels()
client.wait_for_ready(timeout=200)

def show(message):
    if message["msg_type"] == "stream":
        print(message["content"]["text"], end="", flush=True)

for cell in cells:
    if isinstance(cell, str):
        reply = client.execute_interactive(cell, timeout=200, output_hook=show)["content"]
        assert reply["status"] == "ok", reply
    else:
        time.sleep(cell)
client.stop_channels()
manager.shutdown_kernel()
"""


def run_notebook(folder, *cells):
    """The run's `stdout` is what the notebook shows, and its `stderr` is the terminal of Jupyter's server."""
    need_package("ipykernel")
    command = [str(CLI), "run", "--stuck-after", "2", "--", PYTHON]
    env = {
        "NOTEBOOK": json.dumps([command, [PRELUDE + MODEL, *cells]]),
        "IPYTHONDIR": folder / "ipython",
        # The kernel leaves descriptor 2 alone when it finds itself under pytest.
        "PYTEST_CURRENT_TEST": None,
    }
    return train(folder, CLIENT, prelude="", watched=False, env=env)


def steps(count):
    return f"for _ in range({count}):\n    update(model, optimizer, x)\n"


def test_time_between_cells_is_no_stall_no_slow_step_and_no_overhead(tmp_path):
    one_step_a_cell = [steps(1), 0.15] * 20
    run = run_notebook(tmp_path, steps(30) + "preview = model(x)", 4, steps(10), *one_step_a_cell)
    assert run.rank["steps"] == 60
    assert {finding["id"] for finding in run.report["findings"]} <= {"cpu-contention"}  # of a busy machine
    assert "stallwatch: warning" not in run.stdout + run.stderr
    phases = run.rank["phases_s"]
    assert phases["other"] > 6 and phases["forward"] + phases["eval"] < phases["backward"] + 2


@pytest.mark.long
def test_alert_appears_under_the_cell_and_names_its_line(tmp_path):
    run = run_notebook(tmp_path, steps(10), "import ctypes\nctypes.CDLL(None).sleep(6)")
    assert "stallwatch: error[stuck-step]" in run.stdout, run.stderr
    assert run.warnings[0]["id"] == "stuck-step"
    assert run.warnings[0]["location"]["line"] == 2
