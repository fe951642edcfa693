"""Each sample sleeps inside the loader's one worker."""

import time

from common_loaders import Samples, train_on
from torch.utils.data import DataLoader


def fetch():
    time.sleep(0.2)  # culprit


train_on(DataLoader(Samples(20, fetch), num_workers=1, multiprocessing_context="fork"))

# Expect: warning[data-starved]
# Mentions: stallwatch: 20 steps in
# Mentions: sleeps or waits
# Mentions: num_workers=
# Mentions: an epoch would take
