"""A DataLoader's worker exits in the middle of an epoch."""

import os
import time

from common import cpu_job, update
from torch.utils.data import DataLoader, Dataset

SETUP = {"status": 1}

model, optimizer, x = cpu_job()


class Samples(Dataset):
    def __len__(self):
        return 2000

    def __getitem__(self, index):
        if index == 20:
            time.sleep(1.5)  # culprit
            os._exit(3)  # culprit
        return x[:4].clone()


for batch in DataLoader(Samples(), batch_size=None, num_workers=1):
    update(model, optimizer, batch)

# Expect: error[process-died]
# Mentions: loader worker
# Mentions: exited with status 3
