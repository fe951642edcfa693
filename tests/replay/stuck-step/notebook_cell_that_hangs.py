"""A notebook's cell hangs for six seconds, in its second line."""

from common_notebook import run_notebook

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

SET_UP = "from common import cpu_job, update\nmodel, optimizer, x = cpu_job()"


def steps(count):
    return f"for _ in range({count}):\n    update(model, optimizer, x)\n"


run_notebook([SET_UP, steps(10), "import ctypes\nctypes.CDLL(None).sleep(6)"])

# Expect: error[stuck-step]
# Mentions: :2 in `<module>`
