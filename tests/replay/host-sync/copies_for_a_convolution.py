"""Each convolution waits for a copy of its filter. `cudnn.benchmark` is on, but the shape never changes."""

import torch
import torch.nn.functional as F
from common import gpu_job, running, update

SETUP = {"gpu": {"launch_us": 900}, "env": {"STALLWATCH_GPU": "always"}}

torch.backends.cudnn.benchmark = True
model, optimizer, x = gpu_job()
image, blur = torch.ones(4, 1, 16, 16, device="cuda"), torch.ones(1, 1, 3, 3)
for _ in running(2.5):
    hidden = model(x)
    for _ in range(200):
        F.conv2d(image, blur.to(image.device))  # culprit
    update(model, optimizer, x)
    torch.empty(8 << 20, device="cuda")
    torch.cuda.empty_cache()

# Expect: warning[host-sync]
# Never mentions: tuning
