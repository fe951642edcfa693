"""`torch.tensor` reads a long list in every step. Samples take that for a kernel, but it is no math."""

import torch
from common import cpu_job, running, update

model, optimizer, x = cpu_job()
rows = x.tolist() * 4


def add_rows(_, inputs):
    table = torch.tensor(rows)  # culprit
    return inputs[0] + table[:512]


model.register_forward_pre_hook(add_rows)
for _ in running():
    update(model, optimizer, x)

# Expect: warning[time-sink]
# Mentions: non-tensor code in forward
