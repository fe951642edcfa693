"""A thread that never goes backward calls the optimizer, so its updates show only in the weights."""

from concurrent.futures import ThreadPoolExecutor

from common import cpu_job

model, optimizer, x = cpu_job()
with ThreadPoolExecutor(1) as updater:
    for _ in range(200):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        updater.submit(optimizer.step).result()

# Expect: nothing
# Mentions: 200 steps
