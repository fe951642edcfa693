"""The loop never synchronises, and waits inside cuBLAS. A busy GPU hides the loader."""

import time

import torch
from common import update
from common_gpu import linear_job

SETUP = {"gpu": {"kernel_us": "gemm=800"}, "env": {"STALLWATCH_GPU": "off"}}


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
# Mentions: nothing is wrong; the GPU sets the pace
# Mentions: 95 ms: data 0%, forward 34%, backward 66%
