"""A second thread makes a few slow calls of another model. They cannot be judged, so there is no all-clear."""

import threading
import time

import torch
from common import mlp, running

model, other, x = mlp(), mlp(), torch.randn(512, 512)
other.register_forward_hook(lambda *_: time.sleep(0.5))
torch.set_grad_enabled(False)
model(x)
threading.Thread(target=lambda: [other(x[:1]) for _ in range(8)]).start()
for _ in running(4.5):
    model(x)

# Expect: nothing
# Mentions: of the time, since other threads ran models at the same time
# Mentions: 8 steps of the others are only counted
