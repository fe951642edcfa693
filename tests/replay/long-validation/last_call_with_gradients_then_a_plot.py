"""What follows a last prediction is no validation, even if gradients are on."""

import time

from common import cpu_job, running, update
from torch.utils.data import DataLoader

model, optimizer, x = cpu_job()
for _ in running(2, steps=3):
    for batch in DataLoader([x] * 10, batch_size=None):
        update(model, optimizer, batch)
model.eval()
model(x)
time.sleep(2)

# Expect: nothing
# Mentions: the rest
