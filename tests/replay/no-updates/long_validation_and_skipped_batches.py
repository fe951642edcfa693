"""A quarter of the batches are skipped, and validation keeps its gradients, once in training mode too."""

from common import cpu_job, running

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

model, optimizer, x = cpu_job()


def loss():
    return model(x[:256]).square().mean()


for epoch in range(2):
    model.train()
    for step in range(60):
        value = loss()
        if step % 20 < 15:
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
    model.train(epoch == 0)
    for _ in running(3):
        loss().item()

# Expect: note[slow-step]
# Mentions: stallwatch: 90 steps in
# Never mentions: no-updates
