"""A job of gpu-check, with STALLWATCH_GPU=auto."""

from gpu_check.jobs import healthy

SETUP = {"adopted": True}

healthy.compiled()

# Expect: nothing
# Mentions: 16 ms: data 0%, forward 36%, backward 63%
# Mentions: sleep     other     torch/_inductor/compile_worker/subproc_pool.py
# Never mentions: unknown   other
