import os
import threading
import time

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from lightning.pytorch import Callback, LightningModule, seed_everything
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from tests_pytorch.helpers.xla import (
    Regression,
    cpu_batches,
    cpu_trainer,
    global_rank,
    note,
    notes,
    read_rows,
    tpu_batches,
    tpu_trainer,
    world_size,
)


class BusyLogger(CSVLogger):
    """Like a tracker's client, it can't be pickled while its uploader holds the lock."""

    def __init__(self, *args):
        super().__init__(*args)
        self.lock, self.done = threading.Lock(), threading.Event()
        self.uploader = threading.Thread(target=self.upload, daemon=True)
        self.uploader.start()
        while not self.lock.locked():
            time.sleep(0.01)

    def upload(self):
        with self.lock:
            self.done.wait()

    def __getstate__(self):
        with self.lock:
            return vars(self)


class TextClassifier(LightningModule):
    def __init__(self, encoder):
        super().__init__()
        self.encoder, self.head = encoder, torch.nn.Linear(8, 2)

    def training_step(self, batch, batch_idx):
        return torch.nn.functional.cross_entropy(self.head(self.encoder(batch[0]).pooler_output), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def _fit_as_reported(folder, model, batches, precision):
    logger = BusyLogger(folder)
    checkpoint = ModelCheckpoint(monitor="val_loss", save_top_k=1)
    trainer = tpu_trainer(
        folder,
        logger=logger,
        deterministic=True,
        max_epochs=1,
        val_check_interval=0.1,
        gradient_clip_val=1,
        precision=precision,
        enable_checkpointing=True,
        callbacks=[EarlyStopping("val_loss", patience=10), checkpoint],
    )
    trainer.fit(model, batches(10), batches(1))
    logger.done.set()
    logger.uploader.join()
    assert os.listdir(checkpoint.dirpath) == [os.path.basename(checkpoint.best_model_path)]
    assert len(read_rows(f"{logger.log_dir}/metrics.csv")) == 10


@pytest.mark.report
@pytest.mark.stock("hangs.*in __getstate__")
@pytest.mark.tpu("v3-8")
def test_logger_that_cannot_be_pickled(tmp_path):
    """https://github.com/Lightning-AI/pytorch-lightning/issues/18131."""
    _fit_as_reported(tmp_path, Regression(), tpu_batches, "32-true")


def _texts(steps):
    rows = steps * 2 * world_size()
    return DataLoader(TensorDataset(torch.randint(50, (rows, 6)), torch.randint(2, (rows,))), batch_size=2)


@pytest.mark.stock("'16-mixed'.*is not supported")
@pytest.mark.time_limit(900)
@pytest.mark.tpu("1x2")
def test_reported_transformer_configuration(tmp_path):
    """https://github.com/Lightning-AI/pytorch-lightning/issues/18131."""
    transformers = pytest.importorskip("transformers")
    seed_everything(7, workers=True)
    config = transformers.BertConfig(
        vocab_size=50, hidden_size=8, num_hidden_layers=13, num_attention_heads=1, intermediate_size=8
    )
    model = TextClassifier(transformers.BertModel(config))
    for part in (model.encoder.embeddings, model.encoder.encoder.layer[:-1]):
        part.requires_grad_(False)  # or eight emulated ranks compile for many minutes
    before = model.head.weight.detach().clone()
    assert len(model.state_dict()) > 200
    _fit_as_reported(tmp_path, model, _texts, "16-mixed")
    assert model.head.weight.isfinite().all()
    assert not torch.equal(model.head.weight, before)


class Awkward(Regression):
    def __init__(self):
        super().__init__()
        self.table = [torch.zeros(2) for _ in range(600)]
        self.lock, self.stream = threading.Lock(), (number for number in range(3))
        self.loss = lambda batch: Regression.loss(self, batch)


@pytest.mark.stock("pickle|hangs|open files")
@pytest.mark.tpu
def test_job_is_not_pickled(tmp_path):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, limits[1]))
    model, reference = Awkward(), Regression()
    try:
        tpu_trainer(tmp_path, max_epochs=1).fit(model, tpu_batches(3))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert not any(tensor.is_shared() for tensor in (*model.table, *model.parameters()))
    cpu_trainer(tmp_path, max_epochs=1).fit(reference, cpu_batches(3))
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), atol=2e-2, rtol=0)


@pytest.mark.stock("untrained")
@pytest.mark.tpu(permute_ranks=True)
def test_model_comes_back_trained(tmp_path):
    model, reference = Regression(), Regression()
    weight = model.layer.weight
    tpu_trainer(tmp_path, max_epochs=2).fit(model, tpu_batches(4))
    cpu_trainer(tmp_path, max_epochs=2).fit(reference, cpu_batches(4))
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), atol=2e-2, rtol=0, msg="untrained")
    assert model.layer.weight is weight


class LateLayers(Regression):
    def __init__(self, with_dataset):
        super().__init__()
        self.with_dataset = with_dataset

    def setup(self, stage):
        self.layer = torch.nn.Sequential(self.layer, torch.nn.Linear(1, 1))
        self.data = tpu_batches(1) if self.with_dataset else None

    def on_train_end(self):
        note(self.trainer.default_root_dir, "weights", {name: value.cpu() for name, value in self.state_dict().items()})


@pytest.mark.stock("Missing keys")
@pytest.mark.tpu
@pytest.mark.parametrize("with_dataset", [False, True])
def test_layers_made_in_setup_come_back(with_dataset, tmp_path):
    model = LateLayers(with_dataset)
    tpu_trainer(tmp_path, max_epochs=1).fit(model, tpu_batches(2))
    torch.testing.assert_close(model.state_dict(), notes(tmp_path, "weights")[0])


class LogRank(Regression):
    def validation_step(self, batch, batch_idx):
        self.log("rank", float(self.global_rank), rank_zero_only=True)

    def teardown(self, stage):
        note(self.trainer.default_root_dir, "rank", self.global_rank)
        time.sleep(1 if global_rank() == 0 else 0)


@pytest.mark.stock("another rank's")
@pytest.mark.tpu(permute_ranks=True)
def test_results_are_rank_zeros(tmp_path):
    model, checkpoint = LogRank(), ModelCheckpoint(tmp_path, "{rank}", monitor="rank")
    trainer = tpu_trainer(tmp_path, max_epochs=1, enable_checkpointing=True, callbacks=checkpoint)
    trainer.fit(model, tpu_batches(1), tpu_batches(1))
    assert checkpoint.best_model_path == str(tmp_path / "rank=0.0.ckpt"), "another rank's path"
    assert trainer.validate(model, tpu_batches(1), ckpt_path="best", verbose=False) == [{"rank": 0}]
    assert list(notes(tmp_path, "rank").values()) == list(range(world_size()))


@pytest.mark.stock("No such file.*temp.ckpt")
@pytest.mark.tpu
def test_weights_do_not_pass_through_the_root_dir(tmp_path):
    (tmp_path / ".temp.ckpt").write_text("another job's weights")
    tpu_trainer(tmp_path, max_epochs=1).fit(Regression(), tpu_batches(1))
    assert (tmp_path / ".temp.ckpt").read_text() == "another job's weights"
    assert os.listdir(tmp_path) == [".temp.ckpt"]


class CountSteps(Callback):
    def __init__(self):
        self.count = torch.zeros(())

    def on_train_batch_end(self, *_):
        self.count += 1

    def on_train_end(self, trainer, pl_module):
        trainer.strategy.barrier()
        note(trainer.default_root_dir, "count", self.count.item())


@pytest.mark.stock("shared memory")
@pytest.mark.tpu("2x1")
def test_cpu_tensors_are_not_shared_between_ranks(tmp_path):
    counter = CountSteps()
    tpu_trainer(tmp_path, max_epochs=1, callbacks=counter).fit(Regression(), tpu_batches(3))
    assert set(notes(tmp_path, "count").values()) == {3}, "shared memory"
    assert counter.count == 3


@pytest.mark.stock("Expected . worker addresses")
@pytest.mark.tpu
def test_launch_with_kaggles_variables(tmp_path, monkeypatch):
    """https://github.com/Lightning-AI/pytorch-lightning/issues/20244."""
    monkeypatch.setenv("TPU_PROCESS_ADDRESSES", "local")
    monkeypatch.setenv("CLOUD_TPU_TASK_ID", "0")
    trainer = tpu_trainer(tmp_path, max_epochs=1)
    trainer.fit(Regression(), tpu_batches(1))
    assert trainer.global_step == 1


class HeavyOnCpu(Regression):
    def setup(self, stage):
        assert (torch.ones(400, 400) @ torch.ones(400, 400)).sum() == 400**3


@pytest.mark.tpu
def test_launch_after_training_on_the_cpu(tmp_path):
    """A fork inherits neither the threads of OpenMP nor those of autograd."""
    torch.set_num_threads(2)
    cpu_trainer(tmp_path, max_epochs=1).fit(HeavyOnCpu(), cpu_batches(1))
    trainer = tpu_trainer(tmp_path, max_epochs=1)
    trainer.fit(HeavyOnCpu(), DataLoader(tpu_batches(2).dataset, batch_size=2, num_workers=1))
    assert trainer.global_step == 2
