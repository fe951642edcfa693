"""A critic and a generator have an optimizer each, and their two updates make one step."""

from common_phases import Batches, Net, SlowSgd
from torch.utils.data import DataLoader

generator, critic = Net(), Net()
first, second = SlowSgd(critic), SlowSgd(generator)
for x in DataLoader(Batches(6)):
    first.zero_grad()
    critic(generator(x).detach()).sum().backward()
    first.step()
    second.zero_grad()
    critic(generator(x)).sum().backward()
    second.step()

# Expect: warning[time-sink]
# Mentions: stallwatch: 6 steps in
