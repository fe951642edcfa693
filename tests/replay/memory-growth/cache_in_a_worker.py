"""A data set keeps a tensor for every sample, in the loader's worker."""

import torch
from common_loaders import Samples, train_on
from torch.utils.data import DataLoader

kept = []


def fetch():
    kept.append(torch.ones(1 << 20))  # culprit


train_on(DataLoader(Samples(200, fetch), num_workers=1))

# Expect: warning[memory-growth]
# Mentions: the loader workers' memory grows
