"""A setting asks for the split of the step time every five steps."""

from common import cpu_job, update

SETUP = {"env": {"STALLWATCH_STEPS": 5}}

model, optimizer, x = cpu_job()
for _ in range(12):
    update(model, optimizer, x)

# Expect: nothing
# Mentions: stallwatch: step 5:
# Mentions: stallwatch: step 10:
