"""A moving average of the weights is training to this rule, so its Python is left for the ledger to report."""

import time

import torch
from common import cpu_job, running, update


def average(old, new, _):
    until = time.monotonic() + 0.02
    while time.monotonic() < until:
        sum(range(10_000))
    return old.lerp(new, 0.01)


model, optimizer, x = cpu_job()
averaged = torch.optim.swa_utils.AveragedModel(model, avg_fn=average)
averaged.update_parameters(model)
for _ in running(5):
    update(model, optimizer, x)
    time.sleep(0.12)  # culprit
    averaged.update_parameters(model)

# Expect: warning[loop-overhead], warning[time-sink]
# Mentions: in `average`
