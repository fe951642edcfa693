"""A background thread keeps a second GPU busy, which hides nothing of the sleep in every step."""

import threading
import time

import torch
from common import gpu_job, running, update

SETUP = {"gpu": {"kernel_us": "gemm=4000"}, "env": {"STALLWATCH_GPU": "always"}}

model, optimizer, x = gpu_job()
square = torch.ones(64, 64, device="cuda:1")
done = threading.Event()


def multiply():
    while not done.is_set():
        for _ in range(10):
            square @ square
        torch.cuda.synchronize("cuda:1")


threading.Thread(target=multiply).start()
for _ in running():
    update(model, optimizer, x).item()
    time.sleep(0.08)  # culprit
done.set()

# Expect: warning[loop-overhead]
# Gain: 4.8
# Mentions: other threads used a further GPU
