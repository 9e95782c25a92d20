import pytest
import torch
from torchmetrics import AUROC, AveragePrecision, F1Score, MetricCollection

from tests_fabric.helpers.counts import count
from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, note, notes, tpu_batches, tpu_trainer


class Ranked(Regression):
    def __init__(self):
        super().__init__()
        task = {"task": "multiclass", "num_classes": 3, "average": "macro"}
        self.scores = MetricCollection([AUROC(**task), AveragePrecision(**task), F1Score(**task)])

    def validation_step(self, batch, batch_idx):
        self.scores.update(batch[0][:, :3].softmax(1), batch[0][:, 1:].argmax(1))
        self.log_dict(self.scores)

    def on_validation_batch_end(self, *_):
        self.before = None
        if self.device.type == "xla":
            import torch_xla

            torch_xla.sync()
            self.trainer.strategy.barrier()  # compiles the exchange that the metrics' sync uses
            self.before = count("CompileTime")

    def on_validation_end(self):
        if self.before is not None:
            note(self.trainer.default_root_dir, "compilations", count("CompileTime") - self.before)


@pytest.mark.stock("compilations")
@pytest.mark.tpu("2x1")
def test_logged_metrics_compile_nothing_at_the_epochs_end(tmp_path):
    (expected,) = cpu_trainer(tmp_path).validate(Ranked(), cpu_batches(2, 8), verbose=False)
    for devices in ("auto", 1):
        (ours,) = tpu_trainer(tmp_path, devices=devices).validate(Ranked(), tpu_batches(2, 8), verbose=False)
        assert set(notes(tmp_path, "compilations").values()) == {0}, "compilations"
        torch.testing.assert_close(ours, expected, rtol=0, atol=1e-6)
