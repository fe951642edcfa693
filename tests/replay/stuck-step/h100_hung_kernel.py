"""A job of gpu-check, with STALLWATCH_GPU=always."""

from gpu_check.jobs import faulty

SETUP = {"adopted": True}

faulty.misbehave("/bundle/libtest_kernels.so", "LaunchEndless")

# Expect: error[stuck-step]
# Mentions: stallwatch::EndlessKernel
