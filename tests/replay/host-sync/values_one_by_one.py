"""A loop reads 200 values from the GPU, one by one.

Each launch is made slow, so that two seconds hold few enough kernels for a small recording.
"""

from common import gpu_job, running

SETUP = {"gpu": {"launch_us": 900}, "env": {"STALLWATCH_GPU": "always"}}

model, optimizer, x = gpu_job()
for _ in running(2.5):
    optimizer.zero_grad()
    scores = model(x).flatten()
    kept = [index for index in range(200) if scores[index] > 0.5]  # culprit
    scores.sum().backward()
    optimizer.step()

# Expect: warning[host-sync]
# Mentions: 200 synchronisations
