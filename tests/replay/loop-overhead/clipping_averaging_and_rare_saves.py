"""Gradient clipping, a moving average of the weights, logging and a rare checkpoint are part of training."""

import torch
from common import cpu_job, running, update

model, optimizer, x = cpu_job()
average = [weight.detach().clone() for weight in model.parameters()]
for step in running():
    loss = update(model, optimizer, x)
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    for mean, weight in zip(average, model.parameters()):
        mean.lerp_(weight.detach(), 0.01)
    print(loss.item())
    if step % 50 == 0:
        torch.save(model.state_dict(), "last.pt")

# Expect: nothing
