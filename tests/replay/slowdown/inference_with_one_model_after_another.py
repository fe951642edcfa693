"""Scores with a small model, and then with a large one. The second is slower, but nothing has slowed down."""

from common import compute, running
from torch import nn, no_grad, ones

for seconds in (0.01, 0.08):
    model = nn.Linear(8, 8)
    model.register_forward_hook(lambda *_, seconds=seconds: compute(seconds))
    with no_grad():
        for _ in running(5):
            model(ones(4, 8))

# Expect: nothing
# Mentions: nothing is wrong
