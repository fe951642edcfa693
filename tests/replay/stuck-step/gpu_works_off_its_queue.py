"""The host queues 20 steps of 200 ms at once, and then waits for them all in one `.item()`."""

from common import update
from common_gpu import linear_job

SETUP = {"gpu": {"kernel_us": "gemm=40000"}, "env": {"STALLWATCH_STUCK_AFTER": 2}}

model, optimizer, x = linear_job(2)
for step in range(1, 41):
    loss = update(model, optimizer, x)
    if step % 20 == 0:
        loss.item()

# Expect: nothing
# Mentions: nothing is wrong; the GPU sets the pace
# Mentions: 200 ms: data 0%, forward 40%, backward 60%
# Mentions: median 200 ms
