"""The time between a notebook's cells is no hang, no slow step and no overhead of the loop."""

from common_notebook import run_notebook

SETUP = {"env": {"STALLWATCH_STUCK_AFTER": 2}}

# The sleep stands for the work of a larger model.
SET_UP = """
import time
from common import update
from common_idle import build, x
model, optimizer = build()
model.register_forward_hook(lambda *_: time.sleep(0.05))
"""


def steps(count):
    return f"for _ in range({count}):\n    update(model, optimizer, x)\n"


one_step_a_cell = [steps(1), 0.15] * 20
run_notebook([SET_UP, steps(30) + "preview = model(x)", 5, steps(10), *one_step_a_cell])

# Expect: nothing
# Mentions: 60 steps in
