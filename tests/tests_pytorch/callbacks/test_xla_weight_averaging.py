import pytest
import torch
from torch.utils.data import DataLoader

from lightning.pytorch.callbacks import EMAWeightAveraging, ModelCheckpoint, WeightAveraging
from tests_pytorch.helpers.counts import StepCounts, steady_counts
from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, tpu_batches, tpu_trainer


class Shrinks(Regression):
    """Changes its weights between the callback's update and the next step."""

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        self.log("loss", loss, sync_dist=True, prog_bar=True)
        return loss

    def on_train_batch_end(self, *_):
        with torch.no_grad():
            self.layer.weight.mul_(0.9)


class Stateful(DataLoader):
    """Is not read ahead."""

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


def _fit(trainer, loader, **options):
    model = Shrinks()
    trainer.fit(model, loader, **options)
    return model.state_dict()


@pytest.mark.stock("per step")
@pytest.mark.tpu("2x1")
def test_averaging_costs_no_graph_and_no_read(tmp_path):
    def ema():
        return EMAWeightAveraging(decay=0.8)

    stateful = Stateful(tpu_batches(8).dataset, 2)
    cases = [(WeightAveraging, "auto", stateful), (ema, "auto", tpu_batches(8)), (ema, 1, cpu_batches(8))]
    results = []
    for average, devices, loader in cases:
        callbacks, bar = [average(), StepCounts()], average is ema
        trainer = tpu_trainer(tmp_path, callbacks=callbacks, devices=devices, max_epochs=1, enable_progress_bar=bar)
        results.append((average, _fit(trainer, loader)))
        counts = steady_counts(tmp_path)
        assert (counts["graphs"], counts["compilations"]) == ({1}, {0}), f"per step: {counts}"
        assert max(counts["reads"]) <= bar
    for average, weights in results:
        expected = _fit(cpu_trainer(tmp_path, callbacks=average(), max_epochs=1), cpu_batches(8))
        torch.testing.assert_close(weights, expected)


@pytest.mark.tpu
def test_averages_with_accumulation_validation_and_resuming(tmp_path):
    results = []
    for make_trainer, batches in ((tpu_trainer, tpu_batches), (cpu_trainer, cpu_batches)):
        folder, path = tmp_path / batches.__name__, None
        for epochs in (1, 2) if make_trainer is tpu_trainer else (2,):  # the CPU can't resume exactly
            checkpoint = ModelCheckpoint(folder, every_n_train_steps=1, save_top_k=-1)
            options = {"accumulate_grad_batches": 2, "val_check_interval": 4, "enable_checkpointing": True}
            callbacks = [EMAWeightAveraging(decay=0.8), checkpoint]
            trainer = make_trainer(folder, callbacks=callbacks, max_steps=3 * epochs, **options)
            weights = _fit(trainer, batches(6), val_dataloaders=batches(1), ckpt_path=path)
            path = checkpoint.best_model_path
        saved = [torch.load(file) for file in sorted(folder.glob("*.ckpt"))]
        results.append([weights, [(each["state_dict"], each["averaging_state"]) for each in saved]])
    torch.testing.assert_close(*results)
