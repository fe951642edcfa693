"""Each call has a thread of its own, which ends before a next call could end its profile."""

import threading

import torch
from common import mlp, running

model, x = mlp(), torch.randn(4096, 512)


@torch.inference_mode()
def infer():
    model(x)


for _ in running():
    thread = threading.Thread(target=infer)
    thread.start()
    thread.join()

# Expect: nothing
# Mentions: steps of inference
# Mentions: nothing is wrong
