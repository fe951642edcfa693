"""Each step keeps a NumPy array. The garbage collector is off, but the job calls it by hand."""

import gc

from common import cpu_job, running, update

SETUP = {"env": {"STALLWATCH_GROWTH_MIB": 50}}

model, optimizer, x = cpu_job()
gc.disable()
history = []
for _ in running(6, 100):
    update(model, optimizer, x)
    history.append(x.numpy().copy())
    gc.collect(0)

# Expect: warning[memory-growth]
# Mentions: neither PyTorch's tensors nor small Python objects
# Never mentions: gc.disable()
# Never mentions: pile up
