"""A job in which each phase gets a sleep of its own length, which the job also times, so that the split can be
checked whatever the machine's speed.
"""

import json

TIMED = """
import atexit, collections, json
truth = collections.Counter()

def spend(phase, seconds):
    start = time.perf_counter()
    time.sleep(seconds)
    truth[phase] += time.perf_counter() - start

atexit.register(lambda pid=os.getpid(): os.getpid() == pid and print(json.dumps(truth)))

class Slow(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        spend("backward", 0.06)
        return gradient

class Net(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)

    def forward(self, x):
        spend("forward" if self.training else "eval", 0.04)
        return Slow.apply(super().forward(x))

class SlowSgd(torch.optim.SGD):
    def step(self, closure=None):
        loss = super().step(closure)
        spend("optimizer", 0.03)
        return loss

class Batches(Dataset):
    def __init__(self, count, phase="data"):
        self.count, self.phase = count, phase

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        spend(self.phase, 0.02)
        return torch.ones(4)

model, x = Net(), torch.ones(1, 4)
"""

OPTIMIZER = "optimizer = SlowSgd(model.parameters(), lr=0.01)\n"


def assert_split(run):
    """Each phase holds at least its own sleeps, and has slept no longer than the job did there."""
    truth = json.loads(run.stdout.splitlines()[-1])
    for phase in ("data", "forward", "backward", "optimizer", "eval"):
        slept_s = run.rank["waits_s"].get(phase, {}).get("sleep", 0)
        true_s = truth.get(phase, 0)
        assert true_s * 0.99 <= run.rank["phases_s"][phase], phase
        assert slept_s <= true_s * 1.01 and (slept_s > 0) == (true_s > 0), phase
