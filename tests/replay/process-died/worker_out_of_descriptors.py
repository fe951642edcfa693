"""A dataset leaks file descriptors in a DataLoader's worker."""

import os
import resource

from common import cpu_job, update
from torch.utils.data import DataLoader

SETUP = {"status": 1}

model, optimizer, x = cpu_job()


class Leaky(list):
    def __getitem__(self, index):
        self.append(os.open(os.devnull, os.O_RDONLY))
        return x[:4].clone()


resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
for batch in DataLoader(Leaky(), sampler=range(1000), batch_size=None, num_workers=1, timeout=5):
    update(model, optimizer, batch)

# Expect: error[process-died]
# Mentions: file descriptors
# Mentions: limit is 100
