"""The loop of slices is inside PyTorch's LSTM, where the user cannot call `unbind`."""

import torch
from common import running
from torch import nn

model, x = nn.LSTM(32, 64, batch_first=True), torch.randn(16, 400, 32)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
rows = nn.utils.rnn.pack_padded_sequence(x, torch.arange(400, 384, -1), batch_first=True)
for _ in running():
    optimizer.zero_grad()
    last = model(rows)[1][0]  # culprit
    last.sum().backward()
    optimizer.step()

# Expect: warning[slow-backward]
# Mentions: the loop is inside `aten::lstm`
# Never mentions: slice once
# Never mentions: faster
