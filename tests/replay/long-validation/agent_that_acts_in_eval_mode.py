"""An agent acts in eval mode before each update, in a simulator made of tensors. That is no validation."""

import torch
from common import cpu_job, running, update

model, optimizer, x = cpu_job()
for _ in running():
    model.eval()
    with torch.no_grad():
        for _ in range(3):
            x = model(x).tanh()
    model.train()
    update(model, optimizer, x)

# Expect: nothing
