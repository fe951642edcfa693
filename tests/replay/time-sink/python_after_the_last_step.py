"""A metric in Python takes longer than the training."""

from common import cpu_job, running, update

model, optimizer, x = cpu_job()
for _ in running(2.5):
    update(model, optimizer, x)
for _ in running(5):
    sum(range(2_000_000))  # culprit

# Expect: note[time-sink]
# Mentions: outside the steady steps
