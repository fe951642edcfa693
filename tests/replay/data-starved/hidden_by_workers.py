"""A sample takes about as long as a step, and two workers hide that."""

import time

from common_loaders import Samples, train_on
from torch.utils.data import DataLoader

train_on(DataLoader(Samples(60, lambda: time.sleep(0.05)), num_workers=2), rows=1024)

# Expect: nothing
