"""The loop never synchronises, and the loader takes twice as long as the GPU. The GPU has no utilisation."""

import time

import torch
from common import update
from common_gpu import linear_job

SETUP = {"gpu": {"kernel_us": "gemm=250", "nvml": "mig"}, "env": {"STALLWATCH_GPU": "off"}}


class Files(torch.utils.data.Dataset):
    def __len__(self):
        return 50

    def __getitem__(self, index):
        time.sleep(0.06)  # culprit
        return index


model, optimizer, x = linear_job(40)
for _ in torch.utils.data.DataLoader(Files(), batch_size=None):
    update(model, optimizer, x)
torch.cuda.synchronize()

# Expect: warning[data-starved]
