"""Lightning runs forward and backward inside the optimizer's step, here for every second batch."""

from common_phases import Batches, Net, SlowSgd
from lightning import LightningModule, Trainer
from torch.utils.data import DataLoader


class Module(LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def training_step(self, batch, index):
        return self.net(batch).sum()

    def configure_optimizers(self):
        return SlowSgd(self)


Trainer(
    accelerator="cpu",
    max_epochs=1,
    accumulate_grad_batches=2,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
).fit(Module(), DataLoader(Batches(20)))

# Expect: warning[time-sink]
# Mentions: stallwatch: 10 steps in
