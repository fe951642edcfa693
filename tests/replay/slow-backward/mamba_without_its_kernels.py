"""The Mamba of Transformers falls back to a loop of slices, and the line in the library is blamed."""

import torch
from common import running
from transformers import MambaConfig, MambaForCausalLM

model = MambaForCausalLM(MambaConfig(vocab_size=256, hidden_size=64, num_hidden_layers=1))
optimizer, ids = torch.optim.AdamW(model.parameters()), torch.randint(256, (2, 384))
for _ in running():
    model(ids, labels=ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()

# Expect: warning[slow-backward]
# Mentions: SelectBackward0
# Mentions: --> transformers/models/mamba/modeling_mamba.py:
