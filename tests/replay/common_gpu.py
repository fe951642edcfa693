"""What the scenarios on the GPU stand-in share. Recordings name lines of this file, so add to its end."""

import ctypes
import os
from pathlib import Path


def load_kernels(name):
    """Loads a library from the build's `kernels` folder, which a machine without nvcc lacks."""
    build = Path(os.environ["FAKE_GPU_BUILD"]).parents[1]
    return ctypes.CDLL(str(build / "kernels" / name))
