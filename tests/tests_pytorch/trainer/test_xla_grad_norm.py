import pytest
import torch

from lightning.pytorch.utilities import grad_norm
from tests_pytorch.helpers.counts import StepCounts, steady_counts
from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, tpu_batches, tpu_trainer


class LogsNorms(Regression):
    def on_before_optimizer_step(self, optimizer):
        for order in (1, 2, 2.5, "inf"):
            self.log_dict(grad_norm(self.layer, order, "-"))


@pytest.mark.stock("per step")
@pytest.mark.tpu("2x1")
def test_logging_norms_costs_no_graph_and_no_read(tmp_path):
    results = []
    for devices, loader in (("auto", tpu_batches(8)), (1, cpu_batches(8))):
        trainer = tpu_trainer(tmp_path, callbacks=StepCounts(), devices=devices, max_epochs=1)
        trainer.fit(LogsNorms(), loader)
        counts = steady_counts(tmp_path)
        assert (counts["graphs"], counts["reads"], counts["compilations"]) == ({1}, {0}, {0}), f"per step: {counts}"
        results.append(trainer.callback_metrics)
    expected = cpu_trainer(tmp_path, max_epochs=1)
    expected.fit(LogsNorms(), cpu_batches(8))
    torch.testing.assert_close(results, [expected.callback_metrics] * 2)

    mixed = torch.nn.ParameterList([torch.ones(2), torch.ones(2, dtype=torch.bfloat16)]).to("xla")
    assert grad_norm(mixed, 2) == {}
    sum(weight.sum() for weight in mixed).backward()
    assert grad_norm(mixed, 1)["grad_1.0_norm_total"].item() == 4
    with pytest.raises(ValueError, match="must be a positive number"):
        grad_norm(mixed, 0)


class ReadsAlone(Regression):
    def __init__(self):
        super().__init__()
        self.totals = []

    def on_before_optimizer_step(self, optimizer):
        norms = grad_norm(self, 2)
        if self.trainer.is_global_zero:
            self.totals.append(float(norms["grad_2.0_norm_total"]))


@pytest.mark.tpu
def test_one_rank_can_read_a_norm(tmp_path):
    ours, expected = ReadsAlone(), ReadsAlone()
    tpu_trainer(tmp_path, max_epochs=1).fit(ours, tpu_batches(3))
    cpu_trainer(tmp_path, max_epochs=1).fit(expected, cpu_batches(3))
    assert ours.totals == pytest.approx(expected.totals, rel=1e-4)
