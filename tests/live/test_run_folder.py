"""No run is lost, shown by git, or taken for another."""

import os
import shutil
import subprocess
import time

import pytest
from harmless import DEFINITIONS, go_on_after
from harness import CLI, PATIENCE_S, PRELUDE, REPOSITORY, Run, clean_environment, train, wait_until

# Root can read anything, unless it gives up these two rights.
OBEYING_PERMISSIONS = [f"--{name}=-dac_override,-dac_read_search" for name in ("bounding-set", "inh-caps")]


def copy_run(runs, name):
    (runs / name).mkdir(parents=True)
    shutil.copy(REPOSITORY / "tests/data/version-1.swt", runs / name / "trace.swt")
    return runs / name


def test_the_default_folder_keeps_every_run_tells_its_size_and_stays_out_of_git_status(tmp_path):
    def untracked():
        command = ["git", "status", "--porcelain", "--untracked-files=all", "stallwatch-runs", "elsewhere"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()

    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    runs = tmp_path / "stallwatch-runs"
    old = {copy_run(runs, f"202001{day:02}-120000-host-1") for day in range(1, 26)}
    (runs / "notes.txt").write_text("mine")
    # The file has no blocks, so it takes no room on the disk.
    with (min(old) / "trace.1.swd").open("wb") as segment:
        segment.truncate(3 << 29)
    with Run(tmp_path, DEFINITIONS, "epoch()\nrest('trained')", env={"STALLWATCH_DIR": None}) as run:
        go_on_after(run, "trained", "stallwatch-runs holds")
        run.finish()
    assert run.stderr.count("stallwatch-runs holds 1.5 GiB;") == 1, run.stderr
    kept = {trace.parent for trace in runs.glob("*/trace.swt")}
    assert old < kept and untracked() == ["?? stallwatch-runs/notes.txt"]

    # In any other folder, a run hides only its own files.
    (new,) = kept - old
    shutil.copytree(new, tmp_path / "elsewhere/run")
    (tmp_path / "elsewhere/run/plot.png").write_text("mine")
    assert untracked() == ["?? elsewhere/run/plot.png", "?? stallwatch-runs/notes.txt"]


@pytest.mark.parametrize("closed", ["trace.swt", ".", ".."])
@pytest.mark.parametrize("command", ["report --fail-on error", "export --perfetto -", "diff runs", "top", "stacks"])
def test_an_unreadable_newest_run_is_an_error_in_every_command(tmp_path, command, closed):
    copy_run(tmp_path / "runs", "20200101-120000-host-1")
    newest = copy_run(tmp_path / "runs", time.strftime("%Y%m%d-%H%M%S-host-2"))
    path = (newest / closed).resolve()
    prefix = ["setpriv", *OBEYING_PERMISSIONS] if os.geteuid() == 0 else []
    path.chmod(0)
    try:
        done = subprocess.run(
            [*prefix, CLI, *command.split(), "runs"],
            cwd=tmp_path,
            env=clean_environment(),
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
    finally:
        path.chmod(0o700)
    named = "runs" if closed == ".." else f"runs/{newest.name}/trace.swt"
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == f"stallwatch: cannot read {named}: Permission denied\n"


@pytest.mark.parametrize("prefix", [(), (CLI, "run", "--", "sh", "-c", 'cd data && exec "$1" ../train.py', "sh")])
def test_a_chdir_before_importing_torch_does_not_move_the_run(tmp_path, prefix):
    (tmp_path / "data").mkdir()
    prelude = "import os\nos.chdir('/proc')\n" + PRELUDE
    run = train(tmp_path, DEFINITIONS, "epoch()", prelude=prelude, prefix=prefix, env={"STALLWATCH_DIR": None})
    # The harness knows a collector by its working folder, and so has not waited for this one.
    wait_until(lambda: "more: stallwatch report" in run.stderr, "the summary")
    (folder,) = (trace.parent for trace in tmp_path.glob("**/trace.swt"))
    assert folder.parent == tmp_path / "stallwatch-runs"
    assert f"stallwatch report {folder}" in run.stderr


def test_a_wrapper_that_changes_folder_moves_neither_the_run_nor_the_alerts(tmp_path):
    (tmp_path / "inner").mkdir()
    prefix = [CLI, "run", "--alerts", "alerts.jsonl", "--", "sh", "-c", 'cd inner && exec "$0" "../$1"']
    script = "x[0] = torch.nan\nepoch()"
    train(tmp_path, DEFINITIONS, script, prefix=prefix, watched=False, env={"STALLWATCH_DIR": "runs"})
    alerts = tmp_path / "alerts.jsonl"
    wait_until(lambda: alerts.exists() and "nonfinite-loss" in alerts.read_text(), "the alert")
    wait_until(lambda: list(tmp_path.glob("runs/*/trace.swt")), "the trace")
    assert list((tmp_path / "inner").iterdir()) == []
