"""Gradient accumulation: three batches make one step."""

from common_phases import Batches, Net, SlowSgd
from torch.utils.data import DataLoader

model = Net()
optimizer = SlowSgd(model)
for n, x in enumerate(DataLoader(Batches(12))):
    model(x).sum().backward()
    if n % 3 == 2:
        optimizer.step()
        optimizer.zero_grad()

# Expect: nothing
# Mentions: stallwatch: 4 steps in
