"""A NameError comes from an import that failed unseen, before the first step."""

import contextlib

import torch

SETUP = {"status": 1}

# ruff: noqa: F401
with contextlib.suppress(ImportError):
    from fused_ops import fast_scan
with contextlib.suppress(ImportError):
    import another_missing_one

torch.ones(1)
fast_scan()

# Expect: nothing
# Mentions: `import fused_ops` had failed unseen at train.py:
