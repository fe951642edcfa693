"""Between the model and `backward()`, the loop polls a pipe that has nothing to say."""

import os
import select

from common import cpu_job, running

model, optimizer, x = cpu_job()
commands, _ = os.pipe()
for _ in running():
    optimizer.zero_grad()
    loss = model(x).square().mean()
    select.select([commands], [], [], 0.06)  # culprit
    loss.backward()
    optimizer.step()

# Expect: warning[loop-overhead]
# Mentions: do not wait there in every step
