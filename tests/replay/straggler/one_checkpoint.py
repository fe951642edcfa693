"""Equal ranks accumulate under `no_sync`, and once wait for rank 0 to save. One pause makes no straggler."""

import time

import torch.distributed as dist
from common_ranks import fork_ranks, gloo_job

rank = fork_ranks(2)
model, optimizer, x = gloo_job()
for step in range(30):
    with model.no_sync():
        model(x).sum().backward()
    model(x).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    if step == 20:
        for _ in range(15 * (rank == 0)):
            time.sleep(0.05)
        dist.barrier()
dist.destroy_process_group()

# Expect: nothing
# Mentions: on 2 ranks: nothing is wrong
