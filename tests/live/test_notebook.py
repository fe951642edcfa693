"""A Jupyter kernel that is started under `stallwatch run`. The time between cells is judged in tests/replay."""

import os

from harmless import DEFINITIONS
from harness import CLI, PRELUDE, REPOSITORY, Run, python_path


def test_an_alert_appears_under_the_cell_and_names_its_line(tmp_path):
    """The run's `stdout` is what the notebook shows, and its `stderr` is the terminal of Jupyter's server."""
    cells = [PRELUDE + DEFINITIONS, "epoch()", "name = 'fifo'\nopen(name).read()"]
    client = f"""
        from common_notebook import run_notebook
        run_notebook({cells!r}, prefix=[{str(CLI)!r}, "run", "--stuck-after", "2", "--"])
    """
    os.mkfifo(tmp_path / "fifo")
    env = {"PYTHONPATH": python_path(REPOSITORY / "tests/replay")}
    with Run(tmp_path, client, prelude="", watched=False, env=env) as run:
        run.wait_for("error[stuck-step]")
        (tmp_path / "fifo").write_text("")
        run.finish()
    assert "stallwatch: error[stuck-step]" in run.stdout, run.stderr
    assert (run.warnings[0]["id"], run.warnings[0]["location"]["line"]) == ("stuck-step", 2)
