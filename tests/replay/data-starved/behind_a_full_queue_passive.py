"""The loop never synchronises. Without CUDA events, NVML shows that a busy GPU hides the loader."""

import time

import torch
from common import update
from common_gpu import linear_job

SETUP = {"gpu": {"kernel_us": "gemm=800"}, "env": {"STALLWATCH_GPU": "passive"}}


class Files(torch.utils.data.Dataset):
    def __len__(self):
        return 50

    def __getitem__(self, index):
        time.sleep(0.03)
        return index


model, optimizer, x = linear_job(40)
for _ in torch.utils.data.DataLoader(Files(), batch_size=None):
    update(model, optimizer, x)
torch.cuda.synchronize()

# Expect: nothing
# Mentions: the GPU sets the pace
# Mentions: on the host; GPU busy 100%
