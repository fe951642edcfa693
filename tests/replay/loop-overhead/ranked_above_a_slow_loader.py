"""Of two faults, the one that costs more comes first."""

import time

from common import cpu_job, update
from common_loaders import Samples
from torch.utils.data import DataLoader


def fetch():
    time.sleep(0.12)


model, optimizer, _ = cpu_job()
for x in DataLoader(Samples(16, fetch)):
    update(model, optimizer, x)
    time.sleep(0.2)  # culprit

# Expect: warning[loop-overhead], warning[data-starved]
