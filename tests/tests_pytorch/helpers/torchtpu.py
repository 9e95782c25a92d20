from torch.utils.data import DataLoader

from lightning.pytorch import LightningModule, Trainer
from tests_fabric.helpers.torchtpu import ROWS, Tied, adam


class TiedModule(LightningModule):
    def __init__(self):
        super().__init__()
        self.network = Tied()

    def training_step(self, batch):
        self.log("loss", loss := self.network.loss(batch), sync_dist=True)
        self.log("on_tpu", float(loss.device.type == "tpu"))
        return loss

    def configure_optimizers(self):
        return adam(self)


def fit(model, folder, epochs=3, ckpt_path=None, **options):
    """Each epoch is one step on all rows."""
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(**{"accelerator": "tpu", **quiet, **options}, default_root_dir=folder, max_epochs=epochs)
    trainer.fit(model, DataLoader(ROWS, len(ROWS)), ckpt_path=ckpt_path)
    return trainer
