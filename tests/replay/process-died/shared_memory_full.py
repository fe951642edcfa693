"""A DataLoader's worker gets SIGBUS from a /dev/shm of 4 MB. Recording this needs a mount namespace."""

import mmap

from common import cpu_job, update
from torch.utils.data import DataLoader, Dataset

SETUP = {
    "status": 1,
    "prefix": ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m none /dev/shm && exec "$@"', "sh"],
}

model, optimizer, x = cpu_job()


class Samples(Dataset):
    def __len__(self):
        return 2000

    def __getitem__(self, index):
        if index == 20:
            with open("/dev/shm/big", "w+b") as file:
                file.truncate(1 << 26)
                mmap.mmap(file.fileno(), 0).write(bytes(1 << 26))
        return x[:4].clone()


for batch in DataLoader(Samples(), batch_size=None, num_workers=1):
    update(model, optimizer, batch)

# Expect: error[process-died]
# Mentions: SIGBUS
# Mentions: /dev/shm
# Mentions: --shm-size
