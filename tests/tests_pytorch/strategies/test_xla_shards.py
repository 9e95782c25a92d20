import pytest
import torch

from tests_fabric.helpers.xla import on_every_rank
from tests_pytorch.helpers.xla import Regression, note, notes, tpu_batches, tpu_trainer, world_size

WIDTH = 256


class PartlySharded(torch.nn.Module):
    def __init__(self, rank):
        from torch_xla.distributed.fsdp import XlaFullyShardedDataParallel

        super().__init__()
        layer = torch.nn.Linear(WIDTH, 1, bias=False)
        with torch.no_grad():
            layer.weight.copy_(torch.arange(WIDTH))
        self.sharded = XlaFullyShardedDataParallel(torch.nn.Sequential(XlaFullyShardedDataParallel(layer)))
        self.shift = torch.nn.Parameter(torch.tensor(float(rank)))

    def forward(self, inputs):
        return self.sharded(inputs) + self.shift

    def loss(self, rank):
        return self(torch.arange(float(WIDTH)).view(1, WIDTH).to(self.shift.device)).sum() * (rank + 1)

    def read(self):
        with torch.no_grad():
            return self(torch.eye(WIDTH).to(self.shift.device)).flatten().cpu()


def _assert_one_step_was_taken(results):
    step = 0.1 * (world_size() + 1) / 2
    expected = torch.arange(WIDTH) * (1 - step) - step
    for result in results:
        assert torch.allclose(result, expected, atol=1e-3), f"shards were mixed up: {result[::51]}"


class ShardsItself(Regression):
    def configure_model(self):
        self.layer = PartlySharded(self.global_rank)

    def training_step(self, batch, batch_idx):
        return self.layer.loss(self.global_rank)

    def on_train_end(self):
        note(self.trainer.default_root_dir, "weights", (self.layer.read(), self.trainer.strategy._has_drifted))


@pytest.mark.stock("shards were mixed up|_has_drifted")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_trainer_leaves_shards_alone(tmp_path):
    tpu_trainer(tmp_path, max_epochs=1).fit(ShardsItself(lr=0.1), tpu_batches(1))
    weights, drifted = zip(*notes(tmp_path, "weights").values())
    _assert_one_step_was_taken(list(weights))
    assert not any(drifted)


def _train(fabric):
    module = PartlySharded(fabric.global_rank)
    model, optimizer = fabric.setup(module, torch.optim.SGD(module.parameters(), lr=0.1))
    fabric.backward(module.loss(fabric.global_rank))
    optimizer.step()
    with pytest.raises(NotImplementedError, match="clip_grad_norm_"):
        fabric.clip_gradients(model, optimizer, max_norm=1)
    return module.read()


@pytest.mark.tpu(min_ranks=2)
def test_fabric_leaves_shards_alone(tmp_path):
    _assert_one_step_was_taken(on_every_rank(_train, tmp_path))
