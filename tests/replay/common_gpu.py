"""What the scenarios on the GPU stand-in share. Recordings name lines of this file, so add to its end."""

import ctypes
import os
from pathlib import Path


def load_kernels(name):
    """Loads a library from the build's `kernels` folder, which a machine without nvcc lacks."""
    build = Path(os.environ["FAKE_GPU_BUILD"]).parents[1]
    return ctypes.CDLL(str(build / "kernels" / name))


def linear_job(layers):
    """Returns a model, its optimizer and a batch. A step has `layers` products in forward, and twice that less one."""
    import torch

    model = torch.nn.Sequential(*[torch.nn.Linear(64, 64, bias=False) for _ in range(layers)]).cuda()
    return model, torch.optim.SGD(model.parameters(), lr=1e-6), torch.ones(8, 64, device="cuda")
