"""Each sample sleeps inside a worker that is a new interpreter."""

import time

from common_loaders import Samples, train_on
from torch.utils.data import DataLoader


def fetch():
    time.sleep(0.2)  # culprit


if __name__ == "__main__":
    train_on(DataLoader(Samples(20, fetch), num_workers=1, multiprocessing_context="spawn"))

# Expect: warning[data-starved]
# Mentions: stallwatch: 20 steps in
# Mentions: sleeps or waits
# Mentions: num_workers=
# Mentions: an epoch would take
