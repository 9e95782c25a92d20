import pytest
import torch
from torch.utils.checkpoint import checkpoint

from lightning.fabric import Fabric
from lightning.pytorch import Trainer
from tests_fabric.helpers.slowness import catch_slowness, padded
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
