"""Both ranks have come to a collective that never ends, so the interconnect is suspected."""

from common import update
from common_ranks import fork_ranks, nccl_job

SETUP = {"gpu": {"hang": "AllReduce@8"}, "env": {"STALLWATCH_STUCK_AFTER": 3}, "kill_at": "stallwatch: error["}

fork_ranks(2, "nccl")
model, optimizer, x = nccl_job()
for _ in range(20):
    update(model, optimizer, x).item()

# Expect: error[stuck-step]
# Mentions: error[stuck-step]: ranks 0, 1,
# Mentions: all ranks of a group have come to all_reduce
# Mentions: NCCL_P2P_DISABLE
