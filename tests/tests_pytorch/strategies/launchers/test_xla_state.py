import os
import signal
import threading
import warnings

import pytest
import torch

from lightning.pytorch import Callback, LightningDataModule
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, OnExceptionCheckpoint
from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, tpu_batches, tpu_trainer

CLOSE = {"atol": 2e-2, "rtol": 2e-2}  # a TPU multiplies in bfloat16


class Scheduled(Regression):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        return [optimizer], [torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 0.5**epoch)]


class Data(LightningDataModule):
    def __init__(self, batches):
        super().__init__()
        self.batches, self.stages = batches, []

    def setup(self, stage):
        self.stages.append(stage.value)
        self.loader = self.batches(2)

    def train_dataloader(self):
        return self.loader

    val_dataloader = test_dataloader = predict_dataloader = train_dataloader

    def state_dict(self):
        return {"stages": self.stages}

    def load_state_dict(self, state_dict):
        self.stages = state_dict["stages"]


class History(Callback):
    """Has no ``state_dict``."""

    def __init__(self):
        self.losses, self.lock = [], threading.Lock()

    def on_validation_end(self, trainer, pl_module):
        self.losses.append(trainer.callback_metrics["val_loss"])


def _build(make_trainer, folder, batches):
    checkpoint = ModelCheckpoint(folder, monitor="val_loss", save_last=True)
    callbacks = [EarlyStopping("val_loss"), History(), checkpoint]
    return (
        make_trainer(folder, max_epochs=2, enable_checkpointing=True, callbacks=callbacks),
        Scheduled(),
        Data(batches),
    )


def _assert_same(ours, expected):
    (trainer, model, data), (reference, reference_model, reference_data) = ours, expected

    def plain(trainer):
        best, last = trainer.checkpoint_callback.best_model_path, trainer.checkpoint_callback.last_model_path
        names = [path and os.path.basename(path) for path in (best, last, trainer.ckpt_path)]
        return trainer.global_step, trainer.current_epoch, trainer.state, trainer.num_training_batches, names

    def numbers(trainer, model):
        optimizer = trainer.optimizers[0]
        return (
            model.state_dict(),
            trainer.callback_metrics,
            trainer.logged_metrics,
            trainer.checkpoint_callback.best_model_score,
            trainer.early_stopping_callback.best_score,
            trainer.callbacks[1].losses,
            optimizer.param_groups[0]["lr"],
            optimizer.state_dict()["state"],
            trainer.lr_scheduler_configs[0].scheduler.last_epoch,
        )

    assert plain(trainer) == plain(reference), "the state stayed in the workers"
    torch.testing.assert_close(numbers(trainer, model), numbers(reference, reference_model), **CLOSE)
    assert data.stages == reference_data.stages
    assert trainer.optimizers[0].param_groups[0]["params"][0] is model.layer.weight


@pytest.mark.stock("the state stayed in the workers|pickle")
@pytest.mark.tpu(permute_ranks=True)
def test_trainer_reads_as_on_one_device_after_every_stage(tmp_path):
    ours = _build(tpu_trainer, tmp_path / "tpu", tpu_batches)
    expected = _build(cpu_trainer, tmp_path / "cpu", cpu_batches)

    def fit_further(trainer, model, data):
        trainer.fit_loop.max_epochs = 3
        trainer.fit(model, data)

    for stage in (
        lambda trainer, model, data: trainer.fit(model, data),
        lambda trainer, model, data: trainer.test(datamodule=data, ckpt_path="best", verbose=False),
        fit_further,
        lambda trainer, model, data: trainer.validate(model, data, ckpt_path="last", verbose=False),
    ):
        stage(*ours)
        stage(*expected)
        _assert_same(ours, expected)


@pytest.mark.stock("step 0")
@pytest.mark.tpu
def test_state_after_fit(tmp_path):
    trainer = tpu_trainer(tmp_path, max_epochs=2)
    trainer.fit(Regression(), tpu_batches(2))
    assert (trainer.global_step, trainer.current_epoch) == (4, 2), f"step {trainer.global_step}"


@pytest.mark.stock("twice on the same Trainer")
@pytest.mark.tpu
def test_second_fit_continues(tmp_path):
    """https://github.com/Lightning-AI/pytorch-lightning/issues/18775."""
    model, trainer = Regression(), tpu_trainer(tmp_path, max_epochs=1)
    trainer.fit(model, tpu_batches(2))
    trainer.fit_loop.max_epochs = 3
    trainer.fit(model, tpu_batches(2))
    assert (trainer.global_step, trainer.current_epoch) == (6, 3)


@pytest.mark.stock("Runtime is already initialized")
@pytest.mark.tpu
def test_save_checkpoint_after_fit(tmp_path):
    checkpoints = []
    for make_trainer, batches in ((tpu_trainer, tpu_batches), (cpu_trainer, cpu_batches)):
        model, trainer = Regression(), make_trainer(tmp_path, max_epochs=2)
        trainer.fit(model, batches(2))
        trainer.save_checkpoint(tmp_path / "after.ckpt")
        trainer.test(model, batches(1), verbose=False)
        checkpoints.append(torch.load(tmp_path / "after.ckpt", weights_only=True))
    ours, expected = checkpoints
    assert ours.keys() - {"exact_resume"} == expected.keys()
    assert (ours["epoch"], ours["global_step"], ours["loops"]) == (2, 4, expected["loops"])
    torch.testing.assert_close(ours["state_dict"], expected["state_dict"], **CLOSE)
    torch.testing.assert_close(ours["optimizer_states"][0]["state"], expected["optimizer_states"][0]["state"], **CLOSE)


class FailAtStepTwelve(Regression):
    failing_ranks = ()
    kill = False

    def training_step(self, batch, batch_idx):
        if self.global_step == 12 and self.global_rank in self.failing_ranks:
            if self.kill:
                os.kill(os.getpid(), signal.SIGKILL)
            raise ValueError("step twelve")
        return super().training_step(batch, batch_idx)


@pytest.mark.stock("hangs|saved step 0")
@pytest.mark.tpu(min_ranks=2)
@pytest.mark.parametrize("failing_ranks", [(1,), range(1000)], ids=["one", "all"])
def test_on_exception_checkpoint_has_the_failed_step(failing_ranks, tmp_path):
    model, reference = FailAtStepTwelve(), Regression()
    model.failing_ranks = failing_ranks
    with pytest.raises(ValueError, match="step twelve"):
        tpu_trainer(tmp_path, max_epochs=1, callbacks=OnExceptionCheckpoint(tmp_path), enable_checkpointing=True).fit(
            model, tpu_batches(20)
        )
    checkpoint = torch.load(tmp_path / "on_exception.ckpt", weights_only=True)
    assert checkpoint["global_step"] == 12, f"saved step {checkpoint['global_step']}"
    trainer = cpu_trainer(tmp_path, max_steps=12)
    trainer.fit(reference, cpu_batches(20))
    torch.testing.assert_close(checkpoint["state_dict"], reference.state_dict(), **CLOSE)
    torch.testing.assert_close(
        checkpoint["optimizer_states"][0]["state"], trainer.optimizers[0].state_dict()["state"], **CLOSE
    )


@pytest.mark.stock("overwritten")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_stale_state_never_overwrites_a_checkpoint(tmp_path):
    good = ModelCheckpoint(tmp_path, "on_exception")
    tpu_trainer(tmp_path, max_steps=5, callbacks=good, enable_checkpointing=True).fit(Regression(), tpu_batches(20))
    model = FailAtStepTwelve()
    model.failing_ranks, model.kill = range(1000), True
    trainer = tpu_trainer(tmp_path, max_steps=20, callbacks=OnExceptionCheckpoint(tmp_path), enable_checkpointing=True)
    with warnings.catch_warnings(record=True) as caught, pytest.raises(RuntimeError) as raised:
        trainer.fit(model, tpu_batches(20))
    assert torch.load(tmp_path / "on_exception.ckpt", weights_only=True)["global_step"] == 5, "overwritten"
    raised.match("SIGKILL")
    assert any(item.category is UserWarning and "No checkpoint was saved" in str(item.message) for item in caught)
