"""One long row sets the length of each batch, and the ids are looked up on a GPU."""

import torch
from common import mlp, running
from torch import nn

SETUP = {"gpu": {}}

model = nn.Sequential(nn.Embedding(1000, 2048), mlp(2048)).to("cuda", torch.bfloat16)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
lengths = torch.tensor([1024, *63 * [100]])[:, None]
ids = torch.randint(1, 1000, (64, 1024)) * (torch.arange(1024) < lengths)
for _ in running():
    optimizer.zero_grad()
    loss = model(ids.cuda()).sum()  # culprit
    loss.backward()
    optimizer.step()
    loss.item()

# Expect: note[padding]
# Mentions: put rows of like length into one batch
