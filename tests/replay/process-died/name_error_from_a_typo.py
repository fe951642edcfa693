"""A mistyped name is not blamed on an import that failed unseen."""

import contextlib

from common_idle import take_steps

SETUP = {"status": 1}

with contextlib.suppress(ImportError):
    import fused_ops  # noqa: F401

take_steps(7)

print(acuracy)  # noqa: F821

# Expect: nothing
# Mentions: uncaught NameError
# Never mentions: `import fused_ops`
