import pytest
import torch

from tests_fabric.helpers.xla import on_every_rank, world_size


def _share(rank):
    """Rank 1 has no data, and the others have different amounts."""
    generator = torch.Generator().manual_seed(rank)
    for _ in range(0 if rank == 1 else rank + 2):
        yield torch.rand(5, generator=generator), torch.randint(2, (5,), generator=generator)


def _compute(device, batches):
    import torchmetrics
    from torchmetrics.classification import BinaryAccuracy, BinaryAUROC, BinaryRecall

    collection = torchmetrics.MetricCollection([BinaryAccuracy(), BinaryRecall()]).to(device)
    on_cpu, everything = BinaryAUROC(), torchmetrics.CatMetric().to(device)
    for scores, labels in batches:
        collection.update(scores.to(device), labels.to(device))
        on_cpu.update(scores, labels)
        everything.update(scores.to(device))
    values = {**collection.compute(), "auroc": on_cpu.compute(), "all": everything.compute()}
    return {name: torch.as_tensor(value).cpu() for name, value in values.items()}


def _compute_on_rank(fabric):
    return _compute(fabric.device, _share(fabric.global_rank))


@pytest.mark.stock("one shard|No samples to concatenate|hangs")
@pytest.mark.tpu
def test_metrics_computed_by_hand_cover_all_ranks(tmp_path):
    pytest.importorskip("torchmetrics")
    results = on_every_rank(_compute_on_rank, tmp_path)
    expected = _compute("cpu", [batch for rank in range(world_size()) for batch in _share(rank)])
    torch.testing.assert_close(results, [expected] * world_size(), msg=lambda text: f"one shard's value: {text}")


def _opt_out(fabric):
    from torchmetrics import SumMetric

    metric = SumMetric(sync_on_compute=False)
    metric.update(fabric.global_rank + 1)
    return metric.compute().item() if fabric.is_global_zero else None


@pytest.mark.tpu
def test_metric_can_stay_local(tmp_path):
    pytest.importorskip("torchmetrics")
    assert on_every_rank(_opt_out, tmp_path)[0] == 1
