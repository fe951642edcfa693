"""A recurrence takes one slice a time step, after the import of its fast kernel has failed."""

import contextlib

import torch
from common import running

with contextlib.suppress(ImportError):
    from fast_recurrence_cuda import recur  # noqa: F401
with contextlib.suppress(ImportError):
    import an_unrelated_logger  # noqa: F401

gate, x = torch.nn.Linear(8, 256), torch.randn(4, 400, 8)
optimizer = torch.optim.SGD(gate.parameters(), lr=0)
for _ in running():
    gates, state = gate(x).tanh(), 0
    for t in range(400):
        state = state * 0.5 + gates[:, t]  # culprit
    state.square().mean().backward()
    optimizer.step()

# Expect: warning[slow-backward]
# Mentions: SelectBackward0
# Mentions: `import fast_recurrence_cuda` failed at train.py:9
# Mentions: unbind
# Never mentions: an_unrelated_logger
