"""A hook takes 40 ms, and the GPU works for 20 ms beside it. So the host sets the pace, and half can be won."""

import time

import torch
from common import gpu_job, running, update

SETUP = {"gpu": {"kernel_us": "gemm=4000"}, "env": {"STALLWATCH_GPU": "off"}}


def inspect(gradient):
    time.sleep(0.04)  # culprit


model, optimizer, x = gpu_job()
model[0].weight.register_hook(inspect)
for _ in running():
    update(model, optimizer, x)
torch.cuda.synchronize()

# Expect: warning[slow-backward]
# Gain: 2.0
# Mentions: the host sets the pace
