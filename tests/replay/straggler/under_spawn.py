"""A late rank under `mp.spawn`, where no variable gives the ranks' numbers, and the first child is rank 1."""

import time

import torch
import torch.distributed as dist
from common import update
from common_ranks import gloo_job, meet_by_file


def main(index):
    rank = 1 - index
    meet_by_file(rank)
    model, optimizer, x = gloo_job()
    for _ in range(25):
        update(model, optimizer, x)
        time.sleep(0.1 * rank)  # culprit
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=2)

# Expect: warning[straggler]
# Mentions: rank 1 comes late
# Mentions: on 2 ranks
