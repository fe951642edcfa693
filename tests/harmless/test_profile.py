"""A profile reads shapes, modules and token ids. It must run none of the job's code, and change none of its results."""

import pytest
from harness import Run, need, train
from recorded import wait_for_records

# A watched job goes on until it has been profiled, and a bare one then takes as many steps.
STEPS = """
import collections, hashlib, itertools, warnings

def steps():
    for number in itertools.count():
        if number == int(os.environ.get("STEPS", -1)) or ("STEPS" not in os.environ and os.path.exists("enough of it")):
            return print(number)
        time.sleep(0.01)
        yield number

def digest(model):
    return hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in model.parameters())).hexdigest()

torch.manual_seed(0)
"""


def compare_with_bare(folder, script, record="work") -> str:
    with Run(folder / "watched", STEPS, script) as watched:
        wait_for_records(watched, "it", lambda seen: seen.all(record))
        watched.finish()
    bare = train(folder / "bare", STEPS, script, watched=False, env={"STEPS": watched.stdout.split()[0]})
    assert watched.stdout == bare.stdout
    return bare.stdout


@pytest.mark.versions
def test_odd_tensors_and_modules(tmp_path):
    script = """
        warnings.simplefilter("ignore")
        calls = collections.Counter()

        class Watching(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                calls[getattr(function, "__name__", "")] += 1
                return super().__torch_function__(function, types, args, kwargs or {})

        class Wrapper(torch.Tensor):
            __torch_function__ = torch._C._disabled_torch_function_impl

            def __new__(cls):
                own_sizes = {"dispatch_sizes_strides_policy": "sizes"}
                return cls._make_wrapper_subclass(cls, (4, 32), dtype=torch.int64, **own_sizes)

            @classmethod
            def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
                calls[str(function)] += 1
                return 2 if "dim" in str(function) else torch.ones(1)

        class Batch(dict):
            def items(self):
                calls["items"] += 1

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.inner = mlp(16)
                self.odd = nn.Parameter(torch.ones(16).as_subclass(Watching))
                self._modules["itself"] = self

            @property
            def batch_first(self):
                calls["property"] += 1

            def __getattr__(self, name):
                calls[name] += 1
                return super().__getattr__(name)

            def forward(self, x, *others):
                return self.inner(x * self.odd)

        net = Net()
        optimizer = torch.optim.SGD(net.inner.parameters(), lr=0.01)
        freed = torch.zeros(4, 32, dtype=torch.int64)
        freed.storage().resize_(0)
        sparse, meta, wrapper = torch.eye(16).to_sparse(), torch.ones(3, 3, device="meta"), Wrapper()
        nested = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])
        for _ in steps():
            x = torch.randn(8, 16)
            sparse @ x.t(), meta @ meta, nested + nested, freed.to("cpu"), wrapper.sin(), torch.ones([2] * 9).sum()
            net(x.as_subclass(Watching), Batch(x=sparse), [nested, wrapper]).sum().backward()
            optimizer.step()
        print(digest(net.inner), sorted(calls.items()))
    """
    assert "'aten.sin.default'" in compare_with_bare(tmp_path, script)


@pytest.mark.versions
def test_an_exception_in_the_last_pass_of_a_profile_reaches_the_job(tmp_path):
    script = """
        model, caught = mlp(16), collections.Counter()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        model[0].weight.register_hook(lambda _: 1 / 0)
        for _ in steps():
            try:
                model(torch.randn(8, 16)).sum().backward()
            except Exception as error:
                caught[type(error).__name__] += 1
            optimizer.step()
        print(list(caught), digest(model))
    """
    assert "['ZeroDivisionError']" in compare_with_bare(tmp_path, script, record="node_profile")


def test_compiled_graphs_and_weights(tmp_path):
    need("compile")
    script = """
        graphs = []

        def backend(graph, inputs):
            graphs.append(graph.code)
            return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

        class Breaking(nn.Module):
            def forward(self, x):
                torch._dynamo.graph_break()
                return x.sin()

        model = nn.Sequential(mlp(16), Breaking(), mlp(16))
        compiled, optimizer = torch.compile(model, backend=backend), torch.optim.AdamW(model.parameters())
        for _ in steps():
            update(compiled, optimizer, torch.randn(8, 16))
        print(digest(model), graphs)
    """
    assert "sin" in compare_with_bare(tmp_path, script)
