"""The first of two models is done before an alert could be sure. Batches come from a data set, so no wait is meant."""

import time

import torch
from common import compute, running
from torch.utils.data import DataLoader

for seconds, sleeps in ((1.8, True), (2.2, False)):
    model = torch.nn.Linear(8, 8)
    model.register_forward_hook(lambda *_: compute(0.01))
    with torch.no_grad():
        for _, batch in zip(running(seconds), DataLoader(torch.ones(10_000, 8))):
            model(batch)
            if sleeps:
                time.sleep(0.1)  # culprit

# Expect: warning[time-sink]
