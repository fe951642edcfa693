"""What the tests of GPU jobs share. GPU time is simulated, so a slow machine cannot change a kernel's length."""

from __future__ import annotations

import json

import pytest
from harness import BUILD, Run

KERNELS = BUILD / "kernels"
needs_nvcc = pytest.mark.skipif(not (KERNELS / "libtest_kernels.so").exists(), reason="needs nvcc")

# Two matrix products in forward and three in backward.
GPU_MODEL = """
model, x = mlp(64).cuda(), torch.ones(32, 64, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
"""
# The same model, without the optimizer that takes seconds to import.
GPU_STEP = """
model, x = mlp(64).cuda(), torch.ones(32, 64, device="cuda")

def step():
    model.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    return loss
"""
# With these a step takes 100 ms, far more than the host needs.
BUSY = {"kernel_us": "gemm=20000"}
LOGGED = {"log": "truth.jsonl"}


def mode(name: str, **more) -> dict:
    return {"STALLWATCH_GPU": name, **more}


def truth(run: Run, *kinds: str, **fields) -> list[dict]:
    """The stand-in's own log of a run with LOGGED."""
    entries = map(json.loads, (run.folder / "truth.jsonl").read_text().splitlines())
    return [entry for entry in entries if entry["kind"] in kinds and fields.items() <= entry.items()]


def launched(run: Run) -> list[dict]:
    """The kernels that a wrapper can see. On the stand-in, each call of cuBLAS launches one."""
    calls = [kernel for kernel in truth(run, "kernel", via="library") if not kernel["name"].startswith("nccl")]
    return truth(run, "kernel", via="runtime") + calls


def printed(run: Run):
    return json.loads(run.stdout.splitlines()[-1])


def blind_spots(run: Run) -> str:
    return "\n".join(run.report["blind_spots"])


def errors(run: Run) -> list[dict]:
    """Returns the findings that no busy machine can cause."""
    return [finding for finding in run.report["findings"] if finding["severity"] == "error"]
