import pytest
import torch
from torchmetrics import MeanMetric, MeanSquaredError, SpearmanCorrCoef

from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, note, notes, tpu_batches, tpu_trainer


class WithMetrics(Regression):
    def __init__(self):
        super().__init__()
        self.error, self.correlation = MeanSquaredError(), SpearmanCorrCoef()

    def validation_step(self, batch, batch_idx):
        for metric in (self.error, self.correlation):
            metric.update(batch[0][:, 0], batch[1][:, 0])
        self.log_dict({"error": self.error, "correlation": self.correlation})


@pytest.mark.stock("one shard")
@pytest.mark.tpu
def test_logged_metrics_cover_all_ranks(tmp_path):
    (ours,) = tpu_trainer(tmp_path).validate(WithMetrics(), tpu_batches(3), verbose=False)
    (expected,) = cpu_trainer(tmp_path).validate(WithMetrics(), cpu_batches(3), verbose=False)
    assert ours == pytest.approx(expected, abs=1e-4), "one shard's value"


class Plateau(Regression):
    """Improves on rank 0 and gets worse everywhere else."""

    def __init__(self):
        super().__init__(lr=0.01)
        self.score = MeanMetric()

    def validation_step(self, batch, batch_idx):
        self.score.update(torch.tensor(self.current_epoch * (-1.0 if self.global_rank == 0 else 1.0)).to(self.device))
        self.log("score", self.score)

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "score"}}

    def on_train_end(self):
        note(self.trainer.default_root_dir, "lr", self.trainer.optimizers[0].param_groups[0]["lr"])


@pytest.mark.stock("diverged")
@pytest.mark.tpu(min_ranks=2)
def test_scheduler_takes_one_decision(tmp_path):
    tpu_trainer(tmp_path, max_epochs=2).fit(Plateau(), tpu_batches(1), tpu_batches(1))
    assert set(notes(tmp_path, "lr").values()) == {0.001}, "the replicas diverged"
