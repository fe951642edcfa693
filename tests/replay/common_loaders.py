"""A job that takes its batches from a DataLoader. Recordings name lines of this file, so add to its end."""

import torch
from common import cpu_job, update
from torch.utils.data import Dataset


class Samples(Dataset):
    """Calls `fetch` for each sample."""

    def __init__(self, count, fetch):
        self.count, self.fetch = count, fetch

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.fetch()
        return torch.ones(512)


def train_on(loader, epochs=1, rows=512):
    """Repeats each sample to `rows` rows, which sets the length of a step and costs the loader nothing."""
    model, optimizer, _ = cpu_job()
    for _ in range(epochs):
        for x in loader:
            update(model, optimizer, x.expand(rows, -1))
