"""The shim runs none of the job's code, raises nothing into it, and reads no memory that it has not checked."""

from pathlib import Path

import pytest
from harmless import DEFINITIONS, OUR_LINES, STATUS, assert_no_error, sections
from harness import train

pytestmark = pytest.mark.versions

# What each case must print, so that two runs cannot agree by both going wrong.
CASES = {
    "sampler_too_long_for_len": "trained",
    "length_that_raises": "trained",
    "length_that_draws_a_random_number": "next 0.",
    "lengths_of_six_loaders": "('len', 6)",
    "properties_and_getattr": "'property'",
    "metaclasses": "'__name__'",
    "tensor_subclass": "('backward', 2)",
    "function_and_dispatch_modes": "'addmm.default'",
    "patched_tensor_methods": "'numel'",
    "freed_and_shrunk_storage": "survived",
    "mapped_file_that_was_cut_short": "survived",
    "meta_sparse_and_empty_roots": "survived",
    "weights_gain_no_reference": "weak 0",
    "no_python_call_and_no_audit_event_is_added": "'python call'",
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    parts = [DEFINITIONS, Path(__file__).with_name("harmless_object_cases.py").read_text()]
    # PyTorch 2.3 searches a set of strings, so the number of Python calls depends on the seed.
    env = {"PYTHONWARNINGS": "ignore", "PYTHONHASHSEED": 0}
    bare = train(folder / "bare", *parts, watched=False, status=STATUS, env=env)
    return bare, train(folder / "watched", *parts, status=None, env=env)


@pytest.mark.xdist_group("harmless_objects")
@pytest.mark.parametrize("case", CASES)
def test_same_as_bare(runs, case):
    bare, watched = map(sections, runs)
    assert CASES[case] in bare[case]
    assert watched.get(case) == bare[case], runs[1].stderr


@pytest.mark.xdist_group("harmless_objects")
def test_the_job_ends_the_same_with_no_error(runs):
    bare, watched = runs
    assert list(sections(bare)) == list(CASES)
    assert (watched.process.returncode, OUR_LINES.sub("", watched.stderr)) == (STATUS, bare.stderr)
    assert watched.rank["steps"] >= len(CASES)
    assert_no_error(watched)


def test_a_loader_after_a_second_interpreter(tmp_path):
    """From then on `PyGILState_Check` says that every thread has the GIL."""
    script = """
        interpreters = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
        interpreters.destroy(interpreters.create())
        print(sum(1 for _ in DataLoader(range(64), batch_size=4)))
    """
    assert train(tmp_path, script).stdout == "16\n"
