"""The passes are too quick for each loss to be looked at, so the alert gives the steps among which it turned."""

import time

from common import update
from torch import nn, ones, optim

model = nn.Linear(8, 8)
optimizer = optim.SGD(model.parameters(), lr=1e-3)
for step in range(1, 3001):
    update(model, optimizer, ones(4, 8) * (float("nan") if step == 2000 else 1))
time.sleep(1)

# Expect: error[nonfinite-loss]
# Mentions: since one of steps
