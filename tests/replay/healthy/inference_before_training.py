"""Features are extracted before there is an optimizer. Those batches must not count as the training's steps."""

import torch
from common import cpu_job, mlp, update
from torch.utils.data import DataLoader

backbone = mlp()
with torch.no_grad():
    features = [backbone(x) for x in DataLoader([torch.randn(2048, 512)] * 80, batch_size=None)][0]
model, optimizer, _ = cpu_job()
for _ in range(40):
    update(model, optimizer, features)

# Expect: nothing
# Mentions: stallwatch: 40 steps in
# Never mentions: validation
