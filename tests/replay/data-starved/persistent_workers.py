"""Workers take long to start, but are started only once."""

import time

from common_loaders import Samples, train_on
from torch.utils.data import DataLoader

samples = Samples(10, lambda: None)
loader = DataLoader(samples, num_workers=1, worker_init_fn=lambda _: time.sleep(0.7), persistent_workers=True)
train_on(loader, epochs=6, rows=1024)

# Expect: nothing
