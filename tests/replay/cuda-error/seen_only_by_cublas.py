"""A kernel faults, and the next call is to cuBLAS, which no wrapper sees."""

import time

import torch
from common import gpu_job, update

SETUP = {"gpu": {"fault": "softmax_warp_forward=719", "kernel_us": "softmax_warp_forward=400000"}, "status": 1}

model, optimizer, x = gpu_job()
square = x @ x.T
for _ in range(5):
    update(model, optimizer, x).item()
hidden = x.softmax(1)
time.sleep(1)
torch.mm(hidden, hidden.T, out=square)  # culprit

# Expect: error[cuda-error]
# Mentions: CUBLAS_STATUS_EXECUTION_FAILED
# Mentions: softmax_warp_forward
# Mentions: Xid 13
