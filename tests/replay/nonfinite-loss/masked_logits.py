"""Backward starts from logits, of which the first column is masked with -inf and then with NaN."""

import torch
from common import cpu_job

model, optimizer, x = cpu_job()
for mask in [float("-inf")] * 30 + [float("nan")] * 30:
    logits = model(x).index_fill(1, torch.tensor(0), mask)
    logits.backward(torch.zeros_like(logits))
    optimizer.step()

# Expect: nothing
