"""A late rank under Lightning, whose rank 0 starts the other."""

import time

import lightning
import torch
from common_ranks import Layer
from torch.utils.data import DataLoader


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = Layer(8, 8)

    def training_step(self, batch):
        return self.layer(batch).sum()

    def on_train_batch_end(self, *_):
        time.sleep(0.1 * self.global_rank)  # culprit

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-3)


options = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, max_epochs=1)
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", **options)
trainer.fit(Module(), DataLoader(torch.ones(50, 8)))

# Expect: warning[straggler]
# Mentions: rank 1 comes late
# Mentions: on 2 ranks
