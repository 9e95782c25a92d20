import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torchmetrics.functional.classification import binary_auroc, binary_average_precision

from lightning.fabric import Fabric
from lightning.pytorch import Trainer
from tests_fabric.helpers.slowness import catch_slowness, line_of, padded
from tests_pytorch.helpers.torchtpu import TiedModule, fit


@pytest.mark.stock("Requirement 'torch_xla")
@pytest.mark.tpu
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_dropout_replays_its_mask(reentrant):
    inputs = Fabric(accelerator="tpu", devices=1).to_device(torch.ones(64)).requires_grad_()
    outputs = checkpoint(lambda values: torch.nn.functional.dropout(values) ** 2, inputs, use_reentrant=reentrant)
    outputs.sum().backward()
    assert set(outputs.tolist()) == {0, 4}
    assert torch.equal(inputs.grad.cpu(), 2 * outputs.detach().cpu())


@pytest.mark.tpu("2x1", min_ranks=2)
def test_batch_statistics_span_the_ranks(tmp_path):
    model, expected = TiedModule(), TiedModule()
    for each in (model, expected):
        each.network.insert(1, torch.nn.BatchNorm1d(4))
    fit(model, tmp_path, sync_batchnorm=True)
    fit(expected, tmp_path, accelerator="cpu")
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.stock("Requirement 'torch_xla")
@pytest.mark.tpu
def test_steps_that_keep_compiling_are_named(tmp_path):
    take, model = catch_slowness(tmp_path), TiedModule()
    model.training_step = lambda batch: model.network.loss(batch["tokens"])
    for lengths, warnings in (([3] * 12 + [2], 0), (range(4, 16), 1)):
        Trainer(accelerator="tpu", devices=1, max_epochs=1, barebones=True).fit(model, padded(lengths))
        assert len(messages := take()) == warnings
    assert "`batch['tokens']` has had" in messages[0]


@pytest.mark.tpu
def test_a_missing_operator_runs_and_only_the_host_is_named(tmp_path):
    take, model = catch_slowness(tmp_path), TiedModule()

    def training_step(batch):
        loss = torch.nn.functional.mish(model.network.loss(batch["tokens"]))
        return loss * batch["tokens"].median()

    model.training_step = training_step
    Trainer(accelerator="tpu", devices=1, max_epochs=1, barebones=True).fit(model, padded([3] * 12))
    (message,) = take()
    assert f"aten::median at {line_of(training_step, 'median')}" in message
    assert "mish" not in message


@pytest.mark.tpu
def test_a_compiled_network_is_mended_too():
    def train(device):
        torch.manual_seed(0)
        network = torch.nn.Sequential(torch.nn.Embedding(4, 3), torch.nn.BatchNorm1d(3), torch.nn.CELU(2.0)).to(device)
        labels = torch.tensor([0, 1, 2, 1], device=device)
        loss = lambda: torch.nn.functional.cross_entropy(torch.nn.functional.mish(network(labels)), labels)
        (loss if device == "cpu" else torch.compile(loss))().backward()
        return network.state_dict(), network[0].weight.grad

    got = train(Fabric(accelerator="tpu", devices=1).device)
    torch.testing.assert_close(got, train("cpu"), atol=1e-2, rtol=1e-2, check_device=False)


@pytest.mark.tpu
def test_metrics_that_sort_and_scan():
    scores, labels = torch.tensor([0.1, 0.8, 0.4, 0.4, 0.9]), torch.tensor([0, 1, 1, 0, 0])
    device = Fabric(accelerator="tpu", devices=1).device
    for metric in (binary_auroc, binary_average_precision):
        torch.testing.assert_close(metric(scores.to(device), labels.to(device)).cpu(), metric(scores, labels))
