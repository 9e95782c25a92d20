import copy
import os

import pytest
import torch
import torchmetrics
from torch.utils.data import DataLoader

from lightning.fabric import Fabric
from lightning.pytorch import LightningModule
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


def _programs():
    torch.accelerator.synchronize()
    return torch.tpu._get_cache_requests()


class Transformer(LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        layer = torch.nn.TransformerEncoderLayer(8, nhead=2, dim_feedforward=16, dropout=0, batch_first=True)
        self.network = torch.nn.TransformerEncoder(layer, num_layers=2)

    def on_train_batch_start(self, batch, batch_idx):
        note(".", f"step {batch_idx}", _programs())

    def training_step(self, batch):
        loss = (self.network(batch) - batch).square().mean()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


@pytest.mark.tpu("2x1")
@pytest.mark.parametrize(("devices", "compiles"), [(1, False), ("auto", False), ("auto", True)])
def test_a_step_is_a_few_programs(devices, compiles):
    model, loader = Transformer(), DataLoader(torch.rand(4 * world_size(), 3, 8))
    tpu_trainer(".", devices=devices, max_steps=4).fit(torch.compile(model) if compiles else model, loader)
    assert 0 < notes(".", "step 3")[0] - notes(".", "step 2")[0] <= 12


@pytest.mark.tpu
def test_a_script_can_turn_fusing_off():
    os.environ["TORCH_TPU_DEFER_AND_FUSE"] = "0"
    tpu_trainer(".", devices=1, max_steps=4).fit(Transformer(), DataLoader(torch.rand(4, 3, 8)))
    assert notes(".", "step 3")[0] - notes(".", "step 2")[0] > 40


class TenMetrics(Regression):
    def on_train_start(self):
        self.reads, item = 0, torch.Tensor.item

        def count(tensor):
            self.reads += tensor.device.type == "tpu"
            return item(tensor)

        torch.Tensor.item = count

    def on_train_batch_start(self, batch, batch_idx):
        note(".", f"step {batch_idx}", [_programs(), self.reads])

    def training_step(self, batch):
        loss = self.loss(batch)
        self.log_dict({f"m{index}": loss.detach() * index for index in range(10)}, prog_bar=True)
        return loss


@pytest.mark.tpu("2x1")
@pytest.mark.parametrize("shows", [False, True])
def test_metrics_are_read_only_to_be_shown_and_take_no_program_each(shows):
    (trainer := tpu_trainer(".", max_epochs=1, enable_progress_bar=shows)).fit(TenMetrics(), tpu_batches(4))
    before, after = (torch.tensor([*notes(".", f"step {index}").values()]) for index in (2, 3))
    programs, reads = (after - before).T.tolist()
    assert max(programs) <= 16
    assert reads == [10 * shows] + [0] * (world_size() - 1)
    assert trainer.progress_bar_metrics == {name: value.item() for name, value in trainer.callback_metrics.items()}


class Unread(Regression):
    def predict_step(self, batch):
        from torch_tpu._internal.sync import is_materializing

        assert all(map(is_materializing, self.outputs)), "the last batch's work has not started"
        self.outputs.append(self.layer(batch[0]))


@pytest.mark.tpu
def test_work_that_nobody_reads_does_not_pile_up():
    os.environ["PL_XLA_SLOWNESS_WARNINGS"] = "0"  # or rank 0 would wait for the device
    (model := Unread()).outputs = []
    tpu_trainer(".", devices=1).predict(model, tpu_batches(2))
    assert len(model.outputs) == 2 * world_size()


class Busy(Regression):
    """Uses in its steps much of what a module offers."""

    def __init__(self, is_manual):
        super().__init__()
        self.automatic_optimization, self.error, self.outputs = not is_manual, torchmetrics.MeanSquaredError(), []

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch) * self.hparams.lr * 20
        self.log_dict({f"m{index}": loss * index for index in range(10)}, on_epoch=True)
        self.log("rate", self.optimizers().param_groups[0]["lr"])
        self.log("mean", self.all_gather(loss).mean())
        if not self.automatic_optimization:
            self.optimizers().zero_grad()
            self.manual_backward(loss)
            self.clip_gradients(self.optimizers(), 100.0)
            self.optimizers().step()
        return {"loss": loss, "index": batch_idx}

    def validation_step(self, batch, batch_idx):
        self.error.update(output := self.layer(batch[0]), batch[1])
        self.log("error", self.error)
        self.outputs.append(output)

    def on_validation_epoch_end(self):
        self.log("rows", float(len(torch.cat(self.outputs))))


@pytest.mark.tpu("2x1")
@pytest.mark.parametrize("is_manual", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_compiled_module_gives_one_devices_results(is_manual):
    model, reference, rows = Busy(is_manual), Busy(is_manual), DataLoader(points(13), 2)
    (trainer := tpu_trainer(".", max_epochs=1)).fit(torch.compile(model), tpu_batches(3), rows)
    logged = dict(trainer.callback_metrics)
    predictions = trainer.predict(torch.compile(model), rows)
    (cpu := cpu_trainer(".", max_epochs=1)).fit(reference, cpu_batches(3), rows)
    torch.testing.assert_close(model.state_dict(), reference.state_dict())
    torch.testing.assert_close(logged, cpu.callback_metrics)
    torch.testing.assert_close(predictions, cpu.predict(reference, rows))


@pytest.mark.tpu
def test_compile_takes_the_arguments_of_a_script_for_gpus():
    loader = DataLoader(points(8), 3)
    cpu_trainer(".", max_epochs=2).fit(reference := Regression(), loader)
    for options in ({"mode": "reduce-overhead"}, {"backend": "inductor"}, {"dynamic": True}):
        torch.compiler.reset()
        compiled = torch.compile(model := Regression(), **options)
        tpu_trainer(".", devices=1, max_epochs=2).fit(compiled, loader)
        torch.testing.assert_close(model.state_dict(), reference.state_dict())


class Recurrent(Regression):
    def __init__(self):
        super().__init__()
        self.norm, self.memory = torch.nn.BatchNorm1d(4), torch.nn.LSTM(4, 4)

    def loss(self, batch):
        return super().loss((self.norm(self.memory(batch[0][None])[0][0]), batch[1]))


@pytest.mark.tpu("2x1")
@pytest.mark.parametrize("devices", [1, "auto"])
def test_compiled_recurrent_and_synced_layers_train(devices):
    reference, batches = copy.deepcopy(model := Recurrent()), cpu_batches if devices == 1 else tpu_batches
    tpu_trainer(".", devices=devices, max_epochs=1, sync_batchnorm=devices != 1).fit(torch.compile(model), batches(2))
    cpu_trainer(".", max_epochs=1).fit(reference, cpu_batches(2))
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.tpu
def test_a_graph_with_an_operator_on_the_host_runs_uncompiled():
    fabric, layer = Fabric(accelerator="tpu", devices=1), torch.nn.AdaptiveMaxPool3d(3)
    rows = torch.rand(1, 5, 6, 7)
    with pytest.warns(UserWarning, match="runs on the host"):
        result = torch.compile(lambda x: layer(x) + 1)(rows.to(fabric.device))
    torch.testing.assert_close(result.cpu(), layer(rows) + 1)


@pytest.mark.tpu
@pytest.mark.time_limit(60)
def test_a_draw_with_a_tensor_of_deviations_does_not_hang():
    ones = torch.ones(3).to(Fabric(accelerator="tpu", devices=1).device)
    for mean in (2.0, ones * 2):
        for options in ({}, {"out": torch.empty_like(ones)}):
            assert torch.normal(mean, ones * 0, **options).tolist() == [2, 2, 2]
    assert torch.normal(ones * 2, 0.0).tolist() == (ones * 1).normal_(2, 0).tolist() == [2, 2, 2]


@pytest.mark.tpu
def test_a_compiled_rms_norm_takes_an_empty_batch():
    device = Fabric(accelerator="tpu", devices=1).device
    layer, rows = torch.nn.RMSNorm(4).to(device), torch.rand(0, 4).to(device).requires_grad_()
    torch.compile(layer)(rows).sum().backward()
    assert (layer.weight.grad.tolist(), rows.grad.shape) == ([0] * 4, (0, 4))
