"""Each step keeps its loss, which is small but holds the nodes of a large graph."""

import torch
from common import running

SETUP = {"env": {"STALLWATCH_GROWTH_MIB": 60, "STALLWATCH_IGNORE": "time-sink,slow-backward"}}

weight, losses = torch.nn.Parameter(torch.ones(4)), []
for _ in running(9, 100):
    state = weight
    for _ in range(1000):
        state = state.sin()
    loss = state.sum()  # culprit
    loss.backward()
    losses.append(loss)

# Expect: warning[memory-growth]
# Mentions: small tensors pile up, about 1 a step
