"""Filling the new layers with random numbers is done by kernels, but is no work that the job needs."""

import torch
from common import running


def predict(x):
    model = torch.nn.Linear(1024, 2048)  # culprit
    return model(x)


with torch.no_grad():
    for _ in running():
        predict(torch.ones(16, 1024))

# Expect: warning[time-sink]
# Mentions: build the model once
