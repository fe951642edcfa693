"""A finding that a setting ignores is nowhere."""

from common import cpu_job, update

SETUP = {"env": {"STALLWATCH_IGNORE": "slow-step,nonfinite-loss"}}

model, optimizer, x = cpu_job()
for _ in range(30):
    update(model, optimizer, x / 0)

# Expect: nothing
