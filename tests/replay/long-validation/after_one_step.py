"""One step of training, as a trial, is followed by scoring that sleeps after each batch."""

import time

import torch
from common import cpu_job, running, update

model, optimizer, x = cpu_job()
update(model, optimizer, x)
with torch.no_grad():
    for _ in running():
        model(x)
        time.sleep(0.05)  # culprit

# Expect: note[long-validation]
# Mentions: running the model after training
