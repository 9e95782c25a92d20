import warnings

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset
from torchmetrics import SumMetric

from lightning.pytorch import Callback
from tests_pytorch.helpers.xla import (
    Regression,
    cpu_batches,
    cpu_trainer,
    note,
    notes,
    points,
    tpu_batches,
    tpu_trainer,
    world_size,
)
from tests_pytorch.trainer.test_xla_gradients import Heads
from tests_pytorch.trainer.test_xla_graphs import Counts, _per_step


class Buffers(Regression):
    _ddp_params_and_buffers_to_ignore = ["own"]

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Sequential(torch.nn.BatchNorm1d(4), self.layer)
        self.rows, self.seen = SumMetric(), []
        for name in ("total", "own", "cache"):
            self.register_buffer(name, torch.zeros(1))

    def training_step(self, batch, batch_idx):
        self.seen.append(self.total.clone())
        self.total.data.add_(self.global_rank + 1)
        self.own += self.global_rank
        self.cache = torch.ones(self.global_rank + 1, device=self.device)
        self.rows.sum_value += self.global_rank
        return self.loss(batch)

    def validation_step(self, batch, batch_idx):
        note(self.trainer.default_root_dir, "output", self.layer(torch.ones(1, 4, device=self.device)).item())

    def on_train_end(self):
        kept = [self.own.item(), len(self.cache) - 1, self.rows.sum_value.item()]
        note(self.trainer.default_root_dir, "buffers", (torch.cat(self.seen).tolist(), kept))


@pytest.mark.stock("outputs differ")
@pytest.mark.tpu(min_ranks=2)
def test_buffers_follow_rank_zero(tmp_path):
    """The last rank has no validation batch."""
    trainer = tpu_trainer(tmp_path, max_epochs=1)
    trainer.fit(Buffers(), tpu_batches(3), DataLoader(points(world_size() - 1)))
    outputs = list(notes(tmp_path, "output").values())
    assert outputs == [outputs[0]] * (world_size() - 1), "outputs differ"
    assert notes(tmp_path, "buffers") == {rank: ([0, 1, 2], [3 * rank, rank, 3 * rank]) for rank in range(world_size())}


class Busy(Heads):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Sequential(torch.nn.BatchNorm1d(4), self.layer)
        self.register_buffer("steps", torch.zeros(()))

    def training_step(self, batch, batch_idx):
        self.steps += 1
        return self.share(*batch, 1, batch_idx)  # the same head on all ranks, or their graphs would be kept apart


@pytest.mark.tpu("2x1")
def test_buffers_and_unused_parameters_cost_no_graph_and_no_read(tmp_path):
    tpu_trainer(tmp_path, max_epochs=1, callbacks=Counts()).fit(Busy(), tpu_batches(8))
    assert [_per_step(tmp_path, column, first=4) for column in range(3)] == [[1] * 3, [0] * 3, [0] * 3]


class Adversaries(Regression):
    """Two optimizers, of which one holds a parameter that is not in the module. A layer is unfrozen on the way."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.critic = torch.nn.Linear(1, 1)
        self.critic.bias.requires_grad_(False)
        self.automatic_optimization = False

    def configure_optimizers(self):
        self.outside = [torch.ones(1, device=self.device, requires_grad=True)]
        return [torch.optim.SGD(weights, 0.02, momentum=0.5) for weights in self.groups()]

    def groups(self):
        return self.layer.parameters(), [*self.critic.parameters(), *self.outside]

    def training_step(self, batch, batch_idx):
        self.critic.bias.requires_grad_(batch_idx > 0)
        for optimizer in self.optimizers():
            with self.toggled_optimizer(optimizer):
                optimizer.zero_grad()
                self.manual_backward((self.critic(self.layer(batch[0])) * self.outside[0] - batch[1]).square().mean())
                optimizer.step()

    def on_train_end(self):
        self.outside = self.outside[0].tolist()


class ClipsInBackward(Regression):
    def backward(self, loss):
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.parameters(), 0.1)


@pytest.mark.stock("differs from one device")
@pytest.mark.tpu
def test_a_modules_own_backward_sees_averaged_gradients(tmp_path):
    _assert_as_on_one_device(ClipsInBackward, tmp_path)


@pytest.mark.tpu("2x1")
def test_toggled_unfrozen_and_outside_parameters(tmp_path):
    _assert_as_on_one_device(Adversaries, tmp_path)


def _assert_as_on_one_device(model_class, folder):
    model, expected = model_class(), model_class()
    tpu_trainer(folder, max_epochs=1).fit(model, tpu_batches(3))
    cpu_trainer(folder, max_epochs=1).fit(expected, cpu_batches(3))
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), msg="differs from one device")


class Drifts(Callback):
    def __init__(self):
        self.messages = []

    def on_train_start(self, trainer, pl_module):
        if trainer.is_global_zero:  # another rank may share the process, and with it the hook
            warnings.simplefilter("always")
            warnings.showwarning = lambda message, *_: self.messages.append((trainer.current_epoch, str(message)))

    def on_train_epoch_start(self, trainer, pl_module):
        if trainer.current_epoch == 1 and trainer.global_rank == 1:
            pl_module.layer.bias.data += 1e-3


@pytest.mark.stock("no warning")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_drift_is_reported_once(tmp_path):
    callback = Drifts()
    tpu_trainer(tmp_path, max_epochs=3, callbacks=callback).fit(Regression(lr=0), tpu_batches(1))
    reports = [(epoch, message) for epoch, message in callback.messages if "drifted" in message]
    assert [epoch for epoch, _ in reports] == [1], "no warning"
    assert "parameter 'layer.bias' of Regression differs between ranks 0 and 1" in reports[0][1]


class Uneven(IterableDataset):
    def __iter__(self):
        import torch_xla.runtime as xr

        return iter(points(2 + xr.global_ordinal()))


@pytest.mark.tpu("2x1", min_ranks=2)
def test_uneven_epochs_are_an_error(tmp_path):
    with pytest.raises(RuntimeError, match="rank 0: comparison of .*\n  rank 1: average of gradients"):
        tpu_trainer(tmp_path, max_epochs=1).fit(Regression(), DataLoader(Uneven()))


class ReadsBeforeBackward(Regression):
    def on_before_backward(self, loss):
        if self.trainer.is_global_zero:
            assert self.trainer.callback_metrics["train_loss"].item() > 0


@pytest.mark.tpu("2x1", min_ranks=2)
def test_waiting_for_a_rank_does_not_hold_back_what_it_reads(tmp_path):
    _assert_as_on_one_device(ReadsBeforeBackward, tmp_path)


class CountsExchanges(Regression):
    def __init__(self):
        super().__init__()
        self.exchanges = []

    def on_train_batch_start(self, batch, batch_idx):
        from lightning.fabric.strategies.launchers.supervised.current import _current

        self.exchanges.append(_current.progress.exchanges)


class ChangesOnOneRank(Callback):
    def on_after_backward(self, trainer, pl_module):
        if trainer.is_global_zero:
            pl_module.layer.bias.grad.add_(trainer.world_size)


@pytest.mark.tpu("2x1", min_ranks=2)
def test_ranks_agree_on_gradients_once_unless_a_hook_sees_them(tmp_path):
    plain, changed, expected = CountsExchanges(), Regression(), Regression()
    tpu_trainer(tmp_path, max_epochs=1).fit(plain, tpu_batches(3))
    assert [count - plain.exchanges[0] for count in plain.exchanges] == [
        0,
        4,
        8,
    ]  # keys, gradients, two graphs
    tpu_trainer(tmp_path, max_epochs=1, callbacks=ChangesOnOneRank()).fit(changed, tpu_batches(2))
    cpu_trainer(tmp_path, max_epochs=1, callbacks=ChangesOnOneRank()).fit(expected, cpu_batches(2))
    torch.testing.assert_close(changed.state_dict(), expected.state_dict())
