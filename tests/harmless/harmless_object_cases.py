"""Objects that notice, or break, when they are asked anything. They run as one job after harmless.py's definitions.

Each case prints what it saw, which must be the same with and without the shim.
"""
# ruff: noqa: F821

import collections
import gc
import random
import sys
import time
import weakref

import torch
from torch import nn
from torch.utils import data

calls = collections.Counter()


def let_the_shim_look():
    """The shim looks at loaders, losses and modules a few times a second, and so at the first ones after a rest."""
    time.sleep(0.3)


def train_on(loader, batches=3):
    let_the_shim_look()
    for _, batch in zip(range(batches), loader):
        step(batch)


def backward_from(make_root):
    for _ in range(2):
        let_the_shim_look()
        model(x)
        root = make_root()
        root.backward(*[torch.ones(root.shape)] * (root.dim() > 0))


class Rows(data.Dataset):
    def __init__(self, on_length):
        self.on_length = on_length

    def __len__(self):
        self.on_length()
        return len(x)

    def __getitem__(self, index):
        return x[index]


class Nosy:
    """Counts every attribute that is read, also those that it lacks."""

    def __getattribute__(self, name):
        calls[name] += 1
        return super().__getattribute__(name)


def case_sampler_too_long_for_len():
    train_on(data.DataLoader(x, batch_size=8, sampler=data.RandomSampler(x, True, num_samples=int(1e100))))
    print("trained")


def case_length_that_raises():
    class Endless(data.SequentialSampler):
        def __len__(self):
            raise ValueError

    train_on(data.DataLoader(x, batch_size=8, sampler=Endless(x)))
    print("trained")


def case_length_that_draws_a_random_number():
    random.seed(0)
    train_on(data.DataLoader(Rows(lambda: (random.random(), torch.rand(()))), batch_size=8, shuffle=True))
    print("next", random.random(), torch.rand(()).item())


def case_lengths_of_six_loaders():
    loaders = [data.DataLoader(Rows(lambda: calls.update(["len"])), batch_size=8) for _ in range(6)]
    for loader in loaders:
        train_on(loader, batches=1)


def case_properties_and_getattr():
    class Batches(Nosy, data.BatchSampler):
        batch_size = property(lambda _: calls.update(["property"]) or 8, lambda *_: None)

    class Lazy(data.RandomSampler):
        def __getattr__(self, name):
            calls["missing " + name] += 1
            raise AttributeError(name)

    class Net(Nosy, nn.Linear):
        training = property(lambda _: calls.update(["training"]) or True, lambda *_: None)

    train_on(data.DataLoader(x, batch_sampler=Batches(Lazy(x), 8, False)), batches=20)
    net = Net(16, 1)
    backward_from(lambda: net(x).sum())


def case_metaclasses():
    class Meta(Nosy, type):
        def __subclasses__(cls):
            calls["subclasses"] += 1
            return []

    class Sampler(metaclass=Meta):
        def __iter__(self):
            return iter(range(80))

    class Optimizer(torch.optim.SGD, metaclass=Meta):
        pass

    calls.update([Optimizer.__name__])
    train_on(data.DataLoader(x, batch_size=8, sampler=Sampler()))


def case_tensor_subclass():
    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), keywords=None):
            calls[function.__name__] += 1
            return super().__torch_function__(function, types, arguments, keywords)

    backward_from(lambda: model(x).sum().as_subclass(Logged))


def case_function_and_dispatch_modes():
    from torch.overrides import TorchFunctionMode
    from torch.utils._python_dispatch import TorchDispatchMode

    def count(_, function, types, arguments=(), keywords=None):
        calls[function.__name__] += 1
        return function(*arguments, **(keywords or {}))

    for base, method in [(TorchFunctionMode, "__torch_function__"), (TorchDispatchMode, "__torch_dispatch__")]:
        with type("Mode", (base,), {method: count})():
            backward_from(lambda: model(x).sum())


def case_patched_tensor_methods():
    def patch(name):
        real = getattr(torch.Tensor, name)
        setattr(torch.Tensor, name, lambda *arguments: calls.update([name]) or real(*arguments))

    names = ["numel", "data_ptr", "is_contiguous", "element_size", "storage_offset"]
    for name in names:
        patch(name)
    backward_from(lambda: model(x).sum())
    for name in names:
        delattr(torch.Tensor, name)


def case_freed_and_shrunk_storage():
    def view_without_memory(kept):
        output = model(x) + 0
        view = output[40:]
        (output.untyped_storage if hasattr(output, "untyped_storage") else output.storage)().resize_(kept)
        return view

    for kept in [0, 4]:
        backward_from(lambda kept=kept: view_without_memory(kept))
    print("survived")


def case_mapped_file_that_was_cut_short():
    class Mapped(torch.autograd.Function):
        @staticmethod
        def forward(_, value):
            with open("mapped", "wb") as file:
                file.truncate(4096)
                mapped = torch.from_file("mapped", shared=True, size=1024)
                file.truncate(0)
            return mapped

        @staticmethod
        def backward(*_):
            return None

    backward_from(lambda: Mapped.apply(model(x)))
    print("survived")


def case_meta_sparse_and_empty_roots():
    backward_from(lambda: torch.ones(4, device="meta", requires_grad=True).sum())
    backward_from(lambda: model(x)[:0])
    let_the_shim_look()
    model(x).to_sparse().backward(torch.ones_like(x).to_sparse())
    print("survived")


def case_weights_gain_no_reference():
    """`torch.utils.swap_tensors`, and so `load_state_dict` in its swapping mode, refuses a weight that has one."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    update(model, optimizer, x)
    for _ in range(100):
        model(x).sum().backward()
    print("weak", max(map(weakref.getweakrefcount, model.parameters())), list(map(sys.getrefcount, model.parameters())))


def case_no_python_call_and_no_audit_event_is_added():
    """The check that needs no list of traps: all Python code that runs is counted, through every kind of look."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = data.DataLoader(x, batch_size=8, shuffle=True)
    watching = [True]
    sys.addaudithook(lambda event, _: watching[0] and calls.update([event]))
    gc.collect()
    gc.disable()
    sys.setprofile(lambda _, event, __: event == "call" and calls.update(["python call"]))
    for batch in loader:
        update(model, optimizer, batch)
    for _ in range(2):
        train_on(loader, batches=20)
    sys.setprofile(None)
    gc.enable()
    watching[0] = False


for case_name, case in list(globals().items()):
    if case_name.startswith("case_"):
        print("==", case_name[len("case_") :], flush=True)
        calls.clear()
        step()
        case()
        print("calls", sorted(calls.items()), "weights", weights(), flush=True)
sys.exit(3)
