"""A DataLoader's worker starts and crashes while the collector is not looking, so there is no sample of it."""

import os
import signal

from common import cpu_job, update
from common_signals import stop_collector_until_exit
from torch.utils.data import DataLoader, Dataset

SETUP = {"status": 1}

model, optimizer, x = cpu_job()
for _ in range(7):
    update(model, optimizer, x)


class Samples(Dataset):
    def __len__(self):
        return 2000

    def __getitem__(self, index):
        if index == 20:
            os.kill(os.getpid(), signal.SIGSEGV)
        return x[:4].clone()


stop_collector_until_exit()
for batch in DataLoader(Samples(), batch_size=None, num_workers=1):
    update(model, optimizer, batch)

# Expect: error[process-died]
# Mentions: loader worker
