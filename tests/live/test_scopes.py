"""The shim sees loaders and optimizers through PyTorch's profiler scopes. Each case disturbs those scopes in a
running loop, whose steps and phases must stay right.
"""

import pytest
from harness import need, train
from timed_job import OPTIMIZER, TIMED, assert_split

LOOP = """
def loop(steps):
    for x in DataLoader(Batches(steps)):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

loop(8)
"""

# Each of these makes six steps. The last one leaves the loop on another thread.
DISTURBANCES = {
    "Ctrl-C as a scope opens": """
for name in ("enumerate(DataLoader)#next", "Optimizer.step#SGD.step"):
    torch.profiler.record_function(name).__enter__()
    model(x).sum().backward()
    optimizer.step()
loop(4)
""",
    "an error in the loader": """
try:
    next(iter(DataLoader([None])))
except TypeError:
    loop(6)
""",
    "the job's own scopes": """
import contextlib
with contextlib.ExitStack() as scopes:
    for name in ["époque", "", "step"] * 4:
        scopes.enter_context(torch.profiler.record_function(name))
    loop(6)
""",
    "an optimizer inside another": """
class Wrapping(torch.optim.SGD):
    def step(self):
        inner.step()
    def zero_grad(self):
        with torch.profiler.record_function("Optimizer.zero_grad#Wrapping.zero_grad"):
            inner.zero_grad()
inner, optimizer = optimizer, Wrapping(model.parameters(), lr=0)
loop(6)
""",
    "a function mode": """
class Plain(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})
with Plain():
    loop(3)
loop(3)
""",
    "a dispatch mode": """
from torch.utils._python_dispatch import TorchDispatchMode
class Plain(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})
with Plain():
    loop(3)
loop(3)
""",
    "another thread takes over": """
import threading
def later():
    nn.Linear(1, 1)(torch.ones(1)).backward()
    loop(6)
thread = threading.Thread(target=later)
thread.start()
thread.join()
""",
}


@pytest.mark.versions
def test_phases_stay_right_through_every_disturbance(tmp_path):
    run = train(tmp_path, TIMED, OPTIMIZER, LOOP, *DISTURBANCES.values())
    assert run.rank["steps"] == 8 + 6 * len(DISTURBANCES)
    assert_split(run)


@pytest.mark.versions
def test_scope_that_is_cut_short_under_a_function_mode(tmp_path):
    need("compile")  # which came with `set_default_device`
    cut_short = DISTURBANCES["Ctrl-C as a scope opens"]
    run = train(tmp_path, TIMED, OPTIMIZER, "torch.set_default_device('cpu')\n", LOOP, cut_short)
    assert run.rank["steps"] == 14
    assert_split(run)


def test_two_optimizers_are_told_apart_throughout_under_a_function_mode(tmp_path):
    script = """
    torch.set_default_device("cpu")
    models = [mlp(8), mlp(8)]
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.01) for model in models]
    for _ in range(20):
        for model, optimizer in zip(models, optimizers):
            update(model, optimizer, torch.ones(8))
    """
    assert train(tmp_path, script).rank["steps"] == 20


@pytest.mark.versions
def test_errors_in_backward_reach_the_job(tmp_path):
    script = """
    model, x = mlp(8), torch.ones(8)
    def fail(gradient):
        raise MemoryError("the job's own")
    def passes(count):
        for _ in range(count):
            loss = model(x).sum()
            loss.register_hook(fail)
            try:
                loss.backward()
            except MemoryError:
                continue
            sys.exit("the error was lost")
    passes(9)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(24):
        passes(1)
        update(model, optimizer, x)
    """
    assert train(tmp_path, script).rank["steps"] >= 24


@pytest.mark.versions
def test_profiler_still_sees_every_scope(tmp_path):
    profiled = """
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        loop(6)
    names = [event.name.split("#")[0] for event in profile.events()]
    assert names.count("Optimizer.zero_grad") == 6 and names.count("enumerate(DataLoader)") == 7
    """
    assert train(tmp_path, TIMED, OPTIMIZER, LOOP, profiled).rank["steps"] == 14
