"""A state is never detached, so each backward pass goes through all the steps before it."""

import torch
from common import compute, running

weight, state = torch.nn.Parameter(torch.eye(128)), torch.zeros(64, 128)
model = torch.nn.Linear(128, 128)
model.register_forward_hook(lambda *_: compute(0.008))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
for _ in running(9):
    state = torch.layer_norm(state @ weight + 1, [128])
    optimizer.zero_grad()
    model(state).square().mean().backward(retain_graph=True)
    optimizer.step()

# Expect: warning[slowdown]
# Mentions: backward grew most
