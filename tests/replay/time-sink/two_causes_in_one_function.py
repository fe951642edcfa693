"""One function logs slowly and computes in Python. The rule for the first must not hide the second."""

import time

from common import cpu_job, running

model, optimizer, x = cpu_job()
for _ in running():
    optimizer.zero_grad()
    output, until = model(x), time.monotonic() + 0.06
    while time.monotonic() < until:
        sum(range(10_000))
    output.square().mean().backward()
    optimizer.step()
    time.sleep(0.09)  # culprit

# Expect: warning[loop-overhead], warning[time-sink]
# Mentions: non-tensor code in forward
