"""Making a batch takes twice as long as the model. A worker hides the model's time, less that of sending each batch."""

import time

from common import compute, running, update
from torch import nn, ones, optim
from torch.utils.data import DataLoader, Dataset


class Rows(Dataset):
    def __len__(self):
        return 10_000

    def __getitem__(self, index):
        until = time.thread_time() + 0.0005
        while time.thread_time() < until:
            sum(number * number for number in range(300))  # culprit
        return ones(8), index


model = nn.Linear(8, 8)
model.register_forward_hook(lambda *_: compute(0.004))
optimizer = optim.SGD(model.parameters(), lr=1e-3)
for _, (batch, _) in zip(running(5), DataLoader(Rows(), batch_size=16)):
    update(model, optimizer, batch)

# Expect: warning[data-starved]
# Mentions: set `num_workers=1`
# Gain: 1.2
