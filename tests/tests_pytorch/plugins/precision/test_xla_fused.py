import pytest
import torch

from lightning.pytorch.callbacks import ModelCheckpoint
from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, tpu_batches, tpu_trainer


class Fused(Regression):
    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.1, fused=True)


@pytest.mark.stock("`fused=True` requires")
@pytest.mark.tpu("2x1")
def test_fused_optimizer_trains_and_is_saved_as_configured(tmp_path):
    model, expected = Fused(), Fused()
    saver = ModelCheckpoint(tmp_path, filename="saved")
    tpu_trainer(tmp_path, max_epochs=1, enable_checkpointing=True, callbacks=saver).fit(model, tpu_batches(2))
    cpu_trainer(tmp_path, max_epochs=1).fit(expected, cpu_batches(2))
    torch.testing.assert_close(model.state_dict(), expected.state_dict())
    assert torch.load(tmp_path / "saved.ckpt")["optimizer_states"][0]["param_groups"][0]["fused"] is True
