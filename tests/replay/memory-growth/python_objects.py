"""Each step adds its predictions to a list, as Python's numbers."""

from common import cpu_job, running, update

SETUP = {"env": {"STALLWATCH_GROWTH_MIB": 50}}

model, optimizer, x = cpu_job()
history = []
for _ in running(6, 100):
    update(model, optimizer, x)
    history.append(x[:64].tolist())

# Expect: warning[memory-growth]
# Mentions: it is not tensors but Python objects
