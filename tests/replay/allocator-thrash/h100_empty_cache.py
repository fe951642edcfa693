"""A job of gpu-check, with STALLWATCH_GPU=auto."""

from gpu_check.jobs import faulty

SETUP = {"adopted": True}

faulty.empties_cache()

# Expect: warning[allocator-thrash]
# Mentions: remove `torch.cuda.empty_cache()`
# Mentions: GPU busy 15%
