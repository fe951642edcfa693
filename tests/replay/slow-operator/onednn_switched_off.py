"""oneDNN is off, so each convolution takes PyTorch's own kernel."""

import torch
from common import running, update
from torch import nn

torch.backends.mkldnn.enabled = False
model, x = nn.Sequential(*[nn.Conv2d(8, 8, 5, padding=2) for _ in range(3)]), torch.randn(2, 8, 128, 128)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for _ in running():
    update(model, optimizer, x)

# Expect: warning[slow-operator]
# Mentions: leave `torch.backends.mkldnn.enabled` on
