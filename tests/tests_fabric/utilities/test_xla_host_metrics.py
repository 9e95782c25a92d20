import pytest
import torch
from lightning_utilities import apply_to_collection

from lightning.fabric import Fabric
from tests_fabric.helpers.counts import count
from tests_fabric.helpers.xla import on_every_rank, world_size

torchmetrics = pytest.importorskip("torchmetrics")
TASK = {"task": "multiclass", "num_classes": 3}


class Weighted(torchmetrics.Metric):
    """Uses a buffer, a plain attribute, its device and a metric of its own."""

    def __init__(self):
        super().__init__()
        self.add_state("total", torch.zeros(3), "sum")
        self.register_buffer("weights", torch.tensor([1.0, 2.0, 3.0]))
        self.inner = torchmetrics.MeanSquaredError()

    def update(self, scores, labels):
        self.total += scores.sum(0)
        self.inner.update(scores[:, 0], scores[:, 1])
        self.offset = torch.ones(3).to(scores.device)

    def compute(self):
        return self.total * self.weights + self.offset + torch.ones(3, device=self.device) * self.inner.compute()


def _metrics():
    return torchmetrics.MetricCollection({
        "auroc": torchmetrics.AUROC(**TASK, validate_args=False),
        "precision": torchmetrics.AveragePrecision(**TASK, average=None, validate_args=False),
        "binned": torchmetrics.AUROC(**TASK, thresholds=5, validate_args=False),
        "f1": torchmetrics.F1Score(**TASK, average="macro", validate_args=False),
        "recall": torchmetrics.Recall(**TASK, average="macro", validate_args=False),
        "curves": torchmetrics.ROC(**TASK, validate_args=False),
        "weighted": Weighted(),
    })


def _update(metrics, rank, round, device):
    scores = torch.rand(6, 3, generator=torch.Generator().manual_seed(rank * 10 + round)).softmax(1)
    metrics.update(scores.to(device), (torch.arange(6) % 3).to(device))


def _compute_twice(fabric, metrics):
    """The second time, each state has another length."""
    import torch_xla

    metrics.to(fabric.device)
    results = []
    for round in range(2):
        _update(metrics, fabric.global_rank, round, fabric.device)
        torch_xla.sync()
        fabric.barrier()  # compiles the exchange that the metrics' sync uses
        before = count("CompileTime")
        values = metrics.compute()
        assert {value.device for value in (values["auroc"], values["weighted"], *values["curves"][0])} == {
            fabric.device
        }
        values = apply_to_collection(values, torch.Tensor, lambda value: value.cpu())
        results.append((count("CompileTime") - before, values))
    weighted = metrics["weighted"]
    assert {weighted.device, weighted.total.device, weighted.weights.device} == {fabric.device}
    assert weighted.inner.compute().is_xla

    uneven = torchmetrics.AUROC(**TASK, validate_args=False).to(fabric.device)
    if fabric.is_global_zero:
        _update(uneven, 0, 0, fabric.device)
    torch_xla.sync()
    before = count("CompileTime")
    assert uneven.compute().is_xla
    assert count("CompileTime") == before, f"{count('CompileTime') - before} compilations without data"
    return results


def _check(results, ranks):
    for round, (compilations, values) in enumerate(results):
        assert compilations == 0, f"{compilations} compilations"
        expected = _metrics()
        for rank in range(ranks):
            for step in range(round + 1):
                _update(expected, rank, step, "cpu")
        torch.testing.assert_close(values, expected.compute())


@pytest.mark.tpu("2x1")
def test_compute_compiles_nothing(tmp_path):
    for results in on_every_rank(_compute_twice, tmp_path, _metrics()):
        _check(results, world_size())
    metrics, fabric = _metrics(), Fabric(accelerator="tpu", devices=1)
    fabric.launch()
    _check(_compute_twice(fabric, metrics), 1)


class Forgets(torchmetrics.SumMetric):
    def compute(self):
        self.last = self.sum_value.clone()
        self.sum_value.zero_()
        return self.last


class Scored(torchmetrics.SumMetric):
    def __init__(self):
        super().__init__()
        self.model = torch.nn.Linear(1, 1).requires_grad_(False)

    def compute(self):
        return self.model(self.sum_value.view(1))


class Fails(torchmetrics.SumMetric):
    def compute(self):
        raise ZeroDivisionError


@pytest.mark.tpu("2x1")
def test_what_stays_on_the_device():
    fabric = Fabric(accelerator="tpu", devices=1)
    fabric.launch()
    two = torch.tensor([2.0]).to(fabric.device)
    error, guess, reads = torchmetrics.MeanSquaredError().to(fabric.device), two * 2, count("TransferFromDeviceTime")
    error(guess.requires_grad_(), two).backward()
    assert count("TransferFromDeviceTime") == reads
    assert guess.grad.item() == 4

    forgets, scored, fails = (cls().to(fabric.device) for cls in (Forgets, Scored, Fails))
    for metric in (forgets, scored, fails):
        metric.update(two)
    assert forgets.compute() == 2
    assert (forgets.last.device, forgets.sum_value.device, forgets.sum_value) == (fabric.device, fabric.device, 0)
    assert scored.compute().item() == pytest.approx(scored.model(two).item())
    with pytest.raises(ZeroDivisionError):
        fails.compute()
    assert fails.sum_value.device == fails.device == fabric.device
    on_cpu = torchmetrics.SumMetric()
    on_cpu.update(1)
    assert on_cpu.compute().is_cpu
