"""A few steps that meet each of stallwatch's hooks, for `stallwatch doctor`. The argument is the device."""

import sys
import time

import torch

device = sys.argv[1]
model = torch.nn.Linear(8, 8).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for (batch,) in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(10, 8))):
    optimizer.zero_grad()
    loss = model(batch.to(device)).sum()
    loss.backward()
    optimizer.step()
    loss.item()
    time.sleep(0.05)  # long enough to be sampled
