"""Before any training, the job waits for a second rank that nobody has started."""

import os

import torch

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}, "kill_at": "error[stuck-step]"}

store = "file://" + os.path.abspath("store")
torch.distributed.init_process_group("gloo", store, rank=0, world_size=2)  # culprit

# Expect: error[stuck-step]
# Mentions: WORLD_SIZE
