"""The cases of harmless_cases.py share one bare and one watched job, since each would take seconds to start."""

import shutil
import subprocess
from pathlib import Path

import pytest
from harmless import DEFINITIONS, OUR_LINES, STATUS, sections
from harness import PRELUDE, Run, train

pytestmark = pytest.mark.xdist_group("harmless_inside")

HERE = Path(__file__).parent

# What each case must print, so that two runs cannot agree by both going wrong.
CASES = {
    "nothing_is_added_to_the_process": "no child",
    "closing_and_reusing_all_descriptors": "reused True written 0",
    "optimizer": "next random number",
    "fork_in_mid_step": "status 5\nchild",
    "fork_from_threads": f"statuses {[6] * 8}",
    "subprocess": "returncode=4",
    "thousands_of_short_threads": "finished 2000",
    "thread_cancellation_in_a_wrapped_wait": f"cancelled {[1] * 5}",
    "signals_and_eintr": "-1 EINTR\n" * 4,
    "a_signal_handler_that_writes_amid_calls": "calls 4000000 woken 100",
    "errno": "0 EDOM\n" * 3 + "-1 EBADF\n" * 2 + "-1 ENOENT\n",
    "beside_torch_profiler": "('AddmmBackward0', 20)",
    "beside_cprofile": "('step', 10)",
    "beside_pdb": "torch.Size([80, 16])",
    "beside_faulthandler": "in backward",
    "own_libstdcxx": "['../libstdc++.so.6']",
    "own_protobuf_and_grpc": "echoed",
}

# As in a conda environment, whose libraries need a newer one than the system's.
OWN_LIBSTDCXX = "import ctypes\nctypes.CDLL('../libstdc++.so.6')\n"


@pytest.fixture(scope="module")
def runs(tmp_path_factory) -> "tuple[Run, Run]":
    folder = tmp_path_factory.mktemp("inside")
    build = ["c++", "-shared", "-fPIC", "-pthread", "-std=c++17", HERE / "cancelled_thread.cc"]
    subprocess.run([*build, "-o", folder / "cancelled_thread.so"], check=True)
    shutil.copy(subprocess.check_output(["c++", "-print-file-name=libstdc++.so.6"], text=True).strip(), folder)
    parts = [DEFINITIONS, (HERE / "harmless_cases.py").read_text()]
    quiet = {"PYTHONWARNINGS": "ignore", "KINETO_LOG_LEVEL": 6, "GRPC_VERBOSITY": "ERROR"}
    options = {"prelude": OWN_LIBSTDCXX + PRELUDE, "env": quiet}
    bare = train(folder / "bare", *parts, watched=False, status=STATUS, **options)
    return bare, train(folder / "watched", *parts, status=None, **options)


@pytest.mark.parametrize("case", CASES)
def test_same_as_bare(runs, case):
    bare, watched = map(sections, runs)
    assert CASES[case] in bare[case]
    assert watched.get(case) == bare[case], runs[1].stderr


def test_the_job_ends_the_same_and_was_watched_throughout(runs):
    bare, watched = runs
    assert list(sections(bare)) == list(CASES)
    assert (watched.process.returncode, OUR_LINES.sub("", watched.stderr)) == (STATUS, bare.stderr)
    assert watched.report["ranks"][0]["ending"] == [f"ended with status {STATUS}"]
    assert watched.report["ranks"][0]["steps"] >= 10
    assert "not watching" not in watched.stderr
