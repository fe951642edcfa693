"""Backward starts from logits, which all turn NaN."""

import torch
from common import cpu_job

model, optimizer, x = cpu_job()
for factor in [1] * 10 + [float("nan")] * 30:
    logits = model(x * factor).index_fill(1, torch.tensor(0), float("nan"))
    logits.backward(torch.zeros_like(logits))  # culprit
    optimizer.step()

# Expect: error[nonfinite-loss]
# Mentions: the loss has been NaN since step 11
