"""A job of gpu-check, with STALLWATCH_GPU=auto."""

from gpu_check.jobs import faulty

SETUP = {"adopted": True}

faulty.tunes_each_shape()

# Expect: warning[allocator-thrash]
# Mentions: `torch.backends.cudnn.benchmark` tunes each new shape
# Never mentions: host-sync
# Never mentions: empty_cache
