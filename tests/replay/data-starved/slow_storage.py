"""A pipe that fills slowly stands in for a network file system."""

import os
import subprocess

from common_loaders import Samples, train_on
from torch.utils.data import DataLoader

disk = subprocess.Popen(["sh", "-c", "while sleep 0.1; do echo; done"], stdout=subprocess.PIPE).stdout


def fetch():
    os.read(disk.fileno(), 1 << 20), os.read(disk.fileno(), 1)  # culprit


train_on(DataLoader(Samples(20, fetch), num_workers=1))

# Expect: warning[data-starved]
# Mentions: waits for storage
