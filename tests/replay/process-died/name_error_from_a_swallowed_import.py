"""A NameError comes from an import that failed unseen. A later import that failed too is not blamed."""

import contextlib

from common_idle import take_steps

SETUP = {"status": 1}

# ruff: noqa: F401
with contextlib.suppress(ImportError):
    from fused_ops import fast_scan
with contextlib.suppress(ImportError):
    import another_missing_one

take_steps(7)

fast_scan()

# Expect: nothing
# Mentions: `import fused_ops` had failed unseen at train.py:
# Never mentions: another_missing_one
