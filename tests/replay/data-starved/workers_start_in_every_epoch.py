"""Workers take long to start, and are started again for each short epoch."""

import time

from common_loaders import Samples, train_on
from torch.utils.data import DataLoader

train_on(DataLoader(Samples(8, lambda: None), num_workers=1, worker_init_fn=lambda _: time.sleep(0.7)), epochs=6)

# Expect: warning[data-starved]
# Mentions: workers to start
# Mentions: persistent_workers=True
