"""An exception between the first backward pass and its update."""

import torch
from common import mlp

SETUP = {"status": 1}

mlp(8)(torch.ones(8)).sum().backward()
raise ValueError("no good")

# Expect: nothing
# Mentions: ended by an uncaught ValueError at train.py:
# Never mentions: nothing is wrong
