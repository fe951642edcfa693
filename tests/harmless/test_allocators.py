"""The wrappers of PyTorch's allocators pass each call on, and stay out of the way of threads and forks."""

import pytest
from harness import train


def compare_with_bare(folder, script, **options) -> str:
    watched, bare = (train(folder / name, script, watched=name == "watched", **options) for name in ("watched", "bare"))
    assert watched.stdout == bare.stdout
    return bare.stdout


PROFILE = """
import contextlib
model, x = mlp(256).to("{device}"), torch.ones(64, 256, device="{device}")
with torch.autograd.profiler.profile(profile_memory=True) as profile:
    model(x).sum().backward()
    with contextlib.suppress(RuntimeError):
        torch.empty(1 << 46, device="{device}")
events = profile.kineto_results.events()
print([event.nbytes() for event in events if event.name() == "[memory]"])
print(sum(event.name() == "[OutOfMemory]" for event in events))
"""


@pytest.mark.versions
def test_the_profiler_sees_the_hosts_memory(tmp_path):
    sizes, failures = compare_with_bare(tmp_path, PROFILE.format(device="cpu")).splitlines()
    assert "131072, " in sizes and "-131072" in sizes and failures == "1"


def test_the_profiler_and_the_jobs_own_history_see_the_gpus_memory(tmp_path):
    history = """
        print([(entry["action"], entry["size"]) for entry in torch.cuda.memory._snapshot()["device_traces"][0]])
    """
    script = "torch.cuda.memory._record_memory_history(stacks='python')\n" + PROFILE.format(device="cuda")
    sizes, failures, entries = compare_with_bare(tmp_path, script + history.strip(), gpu={}).splitlines()
    assert "131072, " in sizes and failures == "1" and "('alloc', 131072)" in entries and "'oom'" in entries


@pytest.mark.versions
def test_threads_allocate_while_another_forks(tmp_path):
    script = """
        import threading, warnings
        warnings.simplefilter("ignore")
        model = mlp(128)

        def allocate():
            while not is_done:
                [torch.empty(1 << 13) for _ in range(100)]

        is_done = False
        for _ in range(3):
            threading.Thread(target=allocate).start()
        for _ in range(20):
            model(torch.ones(64, 128)).sum().backward()
            child = os.fork()
            if child == 0:
                os._exit(int(torch.ones(1 << 13).sum()) % 7)
            print(os.waitpid(child, 0)[1] >> 8, flush=True)
        is_done = True
    """
    assert compare_with_bare(tmp_path, script) == "2\n" * 20
