"""Whatever becomes of the collector, the job goes on as it would bare."""

import os
import re
import signal

from harmless import (
    OUR_LINES,
    assert_unharmed,
    await_collector,
    await_pause,
    copy_library,
    go_on_after,
    script,
    stopped_collector,
)
from harness import BUILD, PATIENCE_S, PYTHON, Run

FINDING = re.compile(r"stallwatch: (\w+\[[a-z-]+\]|.* has ended$)", re.M)

# The real collector, which finds in each hello a version that is not its own.
OTHER_VERSION = f"""#!{PYTHON} -S
import os, socket
listener = socket.socket(fileno=3)
hello, descriptors, _, _ = listener.accept()[0].recvmsg(64, 64)
again = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
again.connect(listener.getsockname())
again.sendmsg([bytes([hello[0] ^ 1]) + hello[1:]], descriptors)
os.execl("{BUILD}/stallwatch-collector", "stallwatch-collector")
"""

# The child cannot join, and returns through a hook that began while the process was watched.
FORK_IN_BACKWARD = """
    children = []
    loss = model(x).sum()
    loss.register_hook(lambda _: children.append(os.fork()))
    loss.backward()
    if children == [0]:
        os._exit(0)
    assert os.waitpid(children[0], 0)[1] == 0
"""


def only_line(run: Run) -> str:
    """Leaves out findings, since a job that a loaded machine keeps in its pause looks slow."""
    (line,) = [line for line in OUR_LINES.findall(run.stderr) if not FINDING.match(line)]
    return line


def test_collector_killed(tmp_path):
    with Run(tmp_path, *script(between='\n    pause("alive")' + FORK_IN_BACKWARD)) as run:
        pause = await_pause(run, "alive")
        os.kill(await_collector(run), signal.SIGKILL)
        run.wait_for("watching has ended")  # while the job still trains
        pause.unlink()
        assert_unharmed(run)
    assert only_line(run) == "stallwatch: watching has ended: the collector is gone, and the job runs on\n"


def test_collector_asked_to_end(tmp_path):
    with Run(tmp_path, *script(between='pause("alive")')) as run:
        pause = await_pause(run, "alive")
        os.kill(await_collector(run), signal.SIGTERM)
        run.wait_for("the job runs on unwatched")
        pause.unlink()
        assert_unharmed(run)
    assert "the collector is gone" not in run.stderr


def test_collector_stopped(tmp_path):
    with Run(tmp_path, *script(between='pause("running")')) as run:
        with stopped_collector(run):
            run.process.wait(PATIENCE_S)
            assert only_line(run) == "stallwatch: no summary: the collector does not answer\n"
        assert_unharmed(run)


def test_full_ring(tmp_path):
    between = """
        pause("running")
        leaf = torch.ones((), requires_grad=True)
        for _ in range(20_000):
            leaf.backward()
        pause("filled")
    """
    with Run(tmp_path, *script(between=between)) as run:
        with stopped_collector(run):
            pause = await_pause(run, "filled")
        pause.unlink()
        assert_unharmed(run)
    assert run.rank["dropped_records"] > 0
    assert "dropped" in run.stderr


def test_collector_missing(tmp_path):
    library = copy_library(tmp_path / "lib", with_collector=False)
    run = assert_unharmed(Run(tmp_path, *script(), env={"LD_PRELOAD": library}))
    assert "not watching: stallwatch-collector is missing" in only_line(run)


def test_collector_of_another_version(tmp_path):
    library = copy_library(tmp_path / "lib", with_collector=False)
    collector = library.with_name("stallwatch-collector")
    collector.write_text(OTHER_VERSION)
    collector.chmod(0o755)
    with Run(tmp_path, *script(between='pause("training")'), env={"LD_PRELOAD": library}) as run:
        go_on_after(run, "training", "not watching")
        assert_unharmed(run)
    assert "version" in only_line(run)
    assert not run.runs.exists()
