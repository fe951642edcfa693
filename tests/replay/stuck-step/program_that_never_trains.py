"""A program that only imports PyTorch may be idle for as long as it likes."""

import time

import torch

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 1}}

torch.ones(1)
time.sleep(6)

# Expect: nothing
