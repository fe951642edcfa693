"""Samples are computed in the training process, and more workers would have no core to run on."""

import os

from common_loaders import Samples, train_on
from torch.utils.data import DataLoader


def fetch():
    sum(range(3_000_000))  # culprit


os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
train_on(DataLoader(Samples(50, fetch)))

# Expect: warning[data-starved]
# Mentions: no core is spare
# Never mentions: set `num_workers
