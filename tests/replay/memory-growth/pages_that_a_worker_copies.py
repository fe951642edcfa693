"""The data set is a list of Python objects, and a worker copies each page that it reads one of them on."""

from common_loaders import Samples, train_on
from torch.utils.data import DataLoader

SETUP = {"env": {"STALLWATCH_GROWTH_MIB": 150}}

names = [bytes(400) + str(number).encode() for number in range(900_000)]
unread = iter(names)


def fetch():
    for _ in range(3000):
        next(unread)


train_on(DataLoader(Samples(300, fetch), num_workers=1))

# Expect: warning[memory-growth]
# Mentions: copy the pages that they shared
