"""A model in two parts keeps its GPUs busy, so the host's sleep in every step costs nothing."""

import time

import torch
from common import mlp, update

SETUP = {"gpu": {"kernel_us": "gemm=20000"}, "env": {"STALLWATCH_GPU": "off"}}

model, x = mlp(64), torch.ones(32, 64, device="cuda:0")
model[0].to("cuda:0")
model[-1].to("cuda:1")
model[-1].register_forward_pre_hook(lambda _, inputs: inputs[0].to("cuda:1"))
model.register_forward_hook(lambda _, inputs, output: output.to("cuda:0"))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for _ in range(70):
    update(model, optimizer, x)
    time.sleep(0.04)
torch.cuda.synchronize("cuda:0")

# Expect: nothing
# Mentions: 100 ms: data 0%, forward 40%, backward 60%
