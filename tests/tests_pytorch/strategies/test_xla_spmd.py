import os
import runpy
import sys
from unittest import mock

import pytest
import torch
from torch.utils.data import DataLoader

from lightning.pytorch import Callback, Trainer, strategies
from lightning.pytorch.callbacks import DeviceStatsMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.strategies import FSDPStrategy
from tests_fabric.helpers.shards import RULES, TiedDecoder, bytes_sent, share, size_of
from tests_pytorch.helpers.shards import LanguageModel, sentences
from tests_pytorch.helpers.xla import (
    Regression,
    cpu_batches,
    cpu_trainer,
    note,
    notes,
    tpu_batches,
    tpu_trainer,
    world_size,
)


class Shares(Callback):
    """Notes how much of the largest weight, and of all that belongs to it, a chip holds."""

    found = frozenset()

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        weight = pl_module.decoder.block[0].weight
        tensors = [weight, weight.grad, *trainer.optimizers[0].state.get(weight, {}).values()]
        self.found |= {share(tensor) for tensor in tensors if tensor is not None and tensor.ndim}
        note(trainer.default_root_dir, "shares", self.found)


def _all_stages(trainer, model):
    loader = sentences(21, 8)
    trainer.fit(model, loader, loader)
    return model.state_dict(), trainer.test(model, loader, verbose=False), trainer.predict(model, loader)


@pytest.mark.tpu(min_ranks=4)
@pytest.mark.parametrize("options", [(), (2, RULES)])
@mock.patch.dict(os.environ)
def test_every_stage_gives_what_one_device_gives(options, tmp_path):
    flags, model = {"max_epochs": 2, "accumulate_grad_batches": 2, "gradient_clip_val": 0.5}, LanguageModel()
    ours = _all_stages(
        tpu_trainer(tmp_path, strategy=strategies.XLASPMDStrategy(*options), callbacks=Shares(), **flags), model
    )

    torch.testing.assert_close(ours, _all_stages(cpu_trainer(tmp_path, **flags), LanguageModel()), atol=1e-4, rtol=0)
    assert notes(tmp_path, "shares")[0] == {1 / world_size()}
    assert model.decoder.head.weight is model.decoder.embedding.weight


@pytest.mark.tpu(min_ranks=4)
@pytest.mark.parametrize("kind", ["full", "sharded"])
@mock.patch.dict(os.environ)
def test_a_checkpoint_resumes_on_another_mesh(kind, tmp_path):
    loader, saver, expected = sentences(16, 8), ModelCheckpoint(tmp_path / "saved"), LanguageModel()
    options = {"enable_checkpointing": True, "callbacks": saver, "max_epochs": 2}
    tpu_trainer(tmp_path, strategy=strategies.XLASPMDStrategy(state_dict_type=kind), **options).fit(
        LanguageModel(), loader
    )
    (path,) = (tmp_path / "saved").iterdir()
    trainer = tpu_trainer(tmp_path, strategy=strategies.XLASPMDStrategy(2, RULES), max_epochs=3, callbacks=Shares())
    trainer.fit(model := LanguageModel(), loader, ckpt_path=path)
    cpu_trainer(tmp_path, max_epochs=3).fit(expected, loader)

    torch.testing.assert_close(model.state_dict(), expected.state_dict(), atol=1e-4, rtol=0)
    assert notes(tmp_path, "shares")[0] == {1 / world_size()}
    assert path.is_dir() == (kind == "sharded")
    if kind == "full":
        weights = torch.load(path, weights_only=True)["state_dict"]
        assert weights["decoder.head.weight"].data_ptr() == weights["decoder.embedding.weight"].data_ptr()


@pytest.mark.tpu(min_ranks=4)
@mock.patch.dict(os.environ)
def test_shards_resume_as_replicas(tmp_path):
    """An epoch is one step, since replicas shuffle their rows."""
    size, saver, expected = 2 * world_size(), ModelCheckpoint(tmp_path / "saved"), LanguageModel()
    options = {"enable_checkpointing": True, "callbacks": saver, "max_epochs": 2}
    sharded = tpu_trainer(tmp_path, strategy=strategies.XLASPMDStrategy(state_dict_type="sharded"), **options)
    sharded.fit(LanguageModel(), sentences(size, size))
    (path,) = (tmp_path / "saved").iterdir()
    tpu_trainer(tmp_path, max_epochs=4).fit(model := LanguageModel(), sentences(size, 2), ckpt_path=path)
    cpu_trainer(tmp_path, max_epochs=4).fit(expected, sentences(size, size))

    torch.testing.assert_close(model.state_dict(), expected.state_dict(), atol=1e-4, rtol=0)


class BuiltLate(LanguageModel):
    def __init__(self, device=None):
        super().__init__()
        self.decoder, self.built_on = None, device

    def configure_model(self):
        with torch.device(self.built_on or torch.get_default_device()):
            self.decoder = self.decoder or torch.nn.Sequential(TiedDecoder().embedding, torch.nn.Linear(8, 512))

    def training_step(self, batch):
        return self.decoder(batch).square().mean()

    def on_train_start(self):
        note(self.trainer.default_root_dir, "sent", (bytes_sent(), self.decoder[1].weight.detach().cpu()))


@pytest.mark.tpu(min_ranks=2)
@pytest.mark.parametrize("device", [None, "meta"])
@mock.patch.dict(os.environ)
def test_only_shards_go_to_the_chips(device, tmp_path):
    first = cpu_trainer(tmp_path, max_steps=1)
    first.fit(saved := type("Saved", (BuiltLate,), {"on_train_start": lambda _: None})(), sentences(8, 8))
    first.save_checkpoint(tmp_path / "a.ckpt")
    trainer = tpu_trainer(tmp_path, strategy="xla_spmd", max_steps=2)
    with trainer.init_module():
        model = BuiltLate(device)
    trainer.fit(model, sentences(8, 8), ckpt_path=tmp_path / "a.ckpt")

    sent, weight = notes(tmp_path, "sent")[0]
    assert sent == pytest.approx(3 * size_of(saved), rel=0.02)  # with the optimizer's two moments
    assert torch.equal(weight, saved.decoder[1].weight)


class TwoOptimizers(LanguageModel):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch):
        for optimizer in self.optimizers():
            optimizer.zero_grad()
            self.manual_backward(self.decoder.loss(batch))
            optimizer.step()

    def configure_optimizers(self):
        block, rest = self.decoder.block.parameters(), self.decoder.head.parameters()
        return torch.optim.RMSprop(block, eps=1e-3), torch.optim.SGD(rest, lr=0.1, momentum=0.9)


@pytest.mark.stock("invalid strategy name")
@pytest.mark.tpu(min_ranks=2)
@mock.patch.dict(os.environ)
def test_several_optimizers_are_sharded(tmp_path):
    model, expected = TwoOptimizers(), TwoOptimizers()
    tpu_trainer(tmp_path, strategy="xla_spmd", max_epochs=1, callbacks=Shares()).fit(model, sentences(24, 8))
    cpu_trainer(tmp_path, max_epochs=1).fit(expected, sentences(24, 8))
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), atol=1e-4, rtol=0)
    assert notes(tmp_path, "shares")[0] == {1 / world_size()}


@pytest.mark.tpu(min_ranks=2)
@mock.patch.dict(os.environ)
def test_sharded_training_in_mixed_precision(tmp_path):
    trainer = tpu_trainer(tmp_path, strategy="xla_spmd", max_epochs=3, precision="bf16-mixed", callbacks=Shares())
    weights, scores, predictions = _all_stages(trainer, LanguageModel())
    _, expected, _ = _all_stages(cpu_trainer(tmp_path, max_epochs=3), LanguageModel())
    assert {weight.dtype for weight in weights.values()} == {torch.float32}
    assert predictions[0].dtype == torch.bfloat16
    assert scores[0]["loss"] == pytest.approx(expected[0]["loss"], abs=0.05)
    assert notes(tmp_path, "shares")[0] == {1 / world_size()}


@pytest.mark.tpu("2x1")
def test_device_statistics_do_not_stop_a_sharded_fit(tmp_path):
    options = {"logger": CSVLogger(tmp_path), "callbacks": DeviceStatsMonitor(), "log_every_n_steps": 1}
    trainer = tpu_trainer(tmp_path, strategy="xla_spmd", max_steps=2, **options)
    trainer.fit(Regression(), tpu_batches(2))
    assert trainer.global_step == 2


class Pictures(LanguageModel):
    def __init__(self):
        super().__init__()
        layers = torch.nn.Conv2d(3, 8, 3, stride=2, bias=False), torch.nn.BatchNorm2d(8), torch.nn.MaxPool2d(2)
        self.decoder = torch.nn.Sequential(*layers)

    def training_step(self, batch):
        return self.decoder(batch).square().mean()


@pytest.mark.tpu(min_ranks=2)
@mock.patch.dict(os.environ)
def test_batch_statistics_are_global_and_a_short_batch_is_exact(tmp_path):
    model, expected, loader = Pictures(), Pictures(), DataLoader(torch.randn(13, 3, 16, 16), 8)
    tpu_trainer(tmp_path, strategy="xla_spmd", max_epochs=1).fit(model, loader)
    cpu_trainer(tmp_path, max_epochs=1).fit(expected, loader)
    # torch_xla's running variance lacks Bessel's correction
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), atol=1e-4, rtol=1e-3)


class Steps(Callback):
    series = ()

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        import torch_xla.debug.metrics as metrics

        self.series += ([metrics.counter_value(name) or 0 for name in ("CachedCompile", "UncachedCompile")],)
        note(trainer.default_root_dir, "steps", self.series)


@pytest.mark.tpu(min_ranks=2)
@mock.patch.dict(os.environ)
def test_a_steady_sharded_step_is_one_graph(tmp_path):
    trainer = tpu_trainer(tmp_path, strategy="xla_spmd", max_epochs=1, gradient_clip_val=1, callbacks=Steps())
    trainer.fit(LanguageModel(), sentences(64, 8))
    assert torch.tensor(notes(tmp_path, "steps")[0])[3:].diff(dim=0).tolist() == [[1, 0]] * 4


@pytest.mark.tpu
@pytest.mark.parametrize("strategy", ["fsdp", "xla_fsdp", "fsdp_cpu_offload", FSDPStrategy()])
@pytest.mark.parametrize("accelerator", ["tpu", "auto"])
def test_fsdp_on_a_tpu_names_the_strategy_that_shards(strategy, accelerator):
    with pytest.raises(ValueError, match="strategy='xla_spmd'"):
        Trainer(accelerator=accelerator, strategy=strategy)


@pytest.mark.tpu("2x1")
def test_a_folder_of_shards_works_where_a_file_does(tmp_path):
    from lightning.pytorch.strategies import XLASPMDStrategy

    model, strategy = Regression(lr=0.02), XLASPMDStrategy(state_dict_type="sharded")
    trainer = tpu_trainer(tmp_path, strategy=strategy, max_epochs=1, enable_checkpointing=True)
    trainer.fit(model, tpu_batches(2))
    folder = trainer.checkpoint_callback.best_model_path
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["consolidate", folder, "--output_file", "whole.ckpt"])
        runpy.run_module("lightning.pytorch.utilities.consolidate_checkpoint", run_name="__main__")
    for path in (folder, "whole.ckpt"):
        loaded = Regression.load_from_checkpoint(path)
        assert (loaded.hparams.lr, loaded.layer.weight.tolist()) == (0.02, model.layer.weight.tolist())
        (resumed := cpu_trainer(tmp_path, max_epochs=2)).fit(Regression(), cpu_batches(2), ckpt_path=path)
        assert resumed.global_step == trainer.global_step + 2
    (again := tpu_trainer(tmp_path, max_epochs=1, enable_checkpointing=True)).fit(
        Regression(lr=0.02), tpu_batches(2), ckpt_path="last"
    )
    assert again.ckpt_path == folder
