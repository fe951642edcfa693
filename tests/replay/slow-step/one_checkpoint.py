"""One step saves a checkpoint for two seconds. That is meant, so it gets only a note."""

import time

import torch
from common import cpu_job, update


class Big:
    def __reduce__(self):
        time.sleep(2)
        return int, ()


model, optimizer, x = cpu_job()
for step in range(50):
    update(model, optimizer, x)
    if step == 20:
        torch.save(Big(), "last.pt")

# Expect: note[slow-step]
# Mentions: this is a checkpoint
