import pytest
import torch

from lightning.fabric.strategies import XLAFSDPStrategy
from tests_fabric.helpers.xla import on_every_rank, world_size


class _Rotation(torch.nn.Module):
    def __init__(self, rank):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([1 + 2j]) * (rank + 1))
        self.register_buffer("table", torch.tensor([3j]) * (rank + 1))

    def forward(self, scale):
        return (self.weight * self.table * scale).real.sum()


def _use_complex_numbers(fabric):
    own = (torch.tensor([1 - 1j]) * (fabric.global_rank + 1)).to(fabric.device)
    module = _Rotation(fabric.global_rank)
    model, _ = fabric.setup(module, torch.optim.SGD(module.parameters(), lr=0.1))
    fabric.backward(model(own))
    shared = own.clone()
    torch.distributed.broadcast(shared, 0)
    values = (fabric.all_gather(own), fabric.all_reduce(own), shared, module.weight, module.table, module.weight.grad)
    return [value.flatten().tolist() for value in values]


@pytest.mark.stock("aborts the TPU compiler")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_complex_tensors_in_every_collective(tmp_path):
    owns = [(1 - 1j) * (rank + 1) for rank in range(world_size())]
    mean = sum(owns) / len(owns)
    for result in on_every_rank(_use_complex_numbers, tmp_path):
        assert result == [owns, [mean], [owns[0]], [1 + 2j], [3j], [(3j * mean).conjugate()]]


def _step_unpinned(fabric):
    torch.manual_seed(0)
    model = fabric.setup_module(torch.nn.Linear(8, 4))
    optimizer = fabric.setup_optimizers(torch.optim.SGD(model.parameters(), lr=0.1))
    losses = []
    for _ in range(2):
        loss = model(torch.ones(4, 8).to(fabric.device)).square().mean()
        fabric.backward(loss)
        fabric.clip_gradients(model, optimizer, max_norm=1.0)
        losses += [fabric.all_reduce(loss), fabric.all_gather(loss.detach()).mean()]
        optimizer.step()
        optimizer.zero_grad()
    return [loss.item() for loss in losses]


@pytest.mark.tpu("2x1", min_ranks=2)
def test_collectives_beside_unpinned_ones(tmp_path):
    strategy = XLAFSDPStrategy(pin_layout_in_collective_ops=False)
    for first, gathered, second, _ in on_every_rank(_step_unpinned, tmp_path, strategy=strategy):
        assert first == pytest.approx(gathered)
        assert 0 < second < first
