import os

import pytest

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from tests_pytorch.helpers.xla import Regression, tpu_batches, tpu_trainer


class FirstStep(Callback):
    def on_train_start(self, trainer, pl_module):
        self.steps = pl_module.all_gather(trainer.global_step).tolist()


@pytest.mark.tpu
def test_all_ranks_resume_from_rank_zeros_last_checkpoint(tmp_path):
    """On a pod, run this on every host at once: each then has a ``tmp_path`` of its own."""

    def fit(epochs, **options):
        callbacks = [FirstStep(), ModelCheckpoint(tmp_path, save_last=True)]
        trainer = tpu_trainer(tmp_path, max_epochs=epochs, enable_checkpointing=True, callbacks=callbacks)
        trainer.fit(Regression(), tpu_batches(4), **options)
        return trainer

    first = fit(1)
    second = fit(2, ckpt_path="last")
    assert set(second.callbacks[0].steps) == {first.global_step}
    assert second.global_step == 2 * first.global_step
    assert os.path.basename(second.ckpt_path) == "last.ckpt"
