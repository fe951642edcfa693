"""A gradient hook computes in Python, on the thread that runs a GPU's backward pass."""

from common import gpu_job, running, update

SETUP = {"gpu": {}, "env": {"STALLWATCH_GPU": "off"}}


def inspect(gradient):
    sum(range(3_000_000))  # culprit


model, optimizer, x = gpu_job()
model[0].weight.register_hook(inspect)
for _ in running(3):
    update(model, optimizer, x).item()

# Expect: warning[slow-backward]
# Mentions: Python code runs inside backward
