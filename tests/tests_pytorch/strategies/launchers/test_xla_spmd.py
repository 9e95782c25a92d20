import os
import signal
import time

import pytest
import torch
from torch.utils.data import DataLoader

from lightning.fabric import Fabric
from lightning.pytorch import Callback, strategies
from lightning.pytorch.callbacks import OnExceptionCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.utilities.exceptions import SIGTERMException
from tests_fabric.helpers.shards import words
from tests_fabric.helpers.slowness import catch_slowness
from tests_pytorch.helpers.shards import LanguageModel, sentences
from tests_pytorch.helpers.xla import Regression, cpu_trainer, read_rows, tpu_batches, tpu_trainer


def _step(fabric, model):
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=1))
    fabric.backward(model(torch.ones(8, device=fabric.device)).sum())
    optimizer.step()
    return model.bias


@pytest.mark.stock("invalid strategy name")
@pytest.mark.tpu(min_ranks=2)
def test_a_sharded_run_leaves_the_process_free(tmp_path):
    layer = torch.nn.Linear(8, 8)
    expected = layer.bias.detach() - 1
    torch.testing.assert_close(Fabric(accelerator="tpu", strategy="xla_spmd").launch(_step, layer), expected)
    torch.testing.assert_close(layer.bias, expected)

    for options in ({"strategy": "xla_spmd"}, {}, {"strategy": "xla_spmd"}, {"devices": 1}):
        trainer = tpu_trainer(tmp_path, max_epochs=1, logger=CSVLogger(tmp_path), log_every_n_steps=1, **options)
        trainer.fit(Regression(), tpu_batches(2))
        assert len(read_rows(f"{trainer.log_dir}/metrics.csv")) == trainer.global_step >= 2
        assert "XLA_USE_SPMD" not in os.environ
    with pytest.raises(RuntimeError, match="Runtime is already initialized.* with one device"):
        tpu_trainer(tmp_path, strategy="xla_spmd").validate(Regression(), tpu_batches(1))


class Preempt(Callback):
    def __init__(self):
        self.main_pid = os.getpid()

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if batch_idx == 2:
            os.kill(self.main_pid, signal.SIGTERM)
            time.sleep(0.5)


@pytest.mark.tpu
@pytest.mark.parametrize("kind", ["full", "sharded"])
def test_sigterm_saves_a_sharded_run(kind, tmp_path):
    def build(*callbacks):
        strategy = strategies.XLASPMDStrategy(state_dict_type=kind)
        return tpu_trainer(tmp_path, strategy=strategy, callbacks=[*callbacks], enable_checkpointing=True, max_steps=5)

    loader, model, expected = DataLoader(words(8).repeat(5), 8), LanguageModel(), LanguageModel()
    with pytest.raises(SIGTERMException):
        (first := build(Preempt(), OnExceptionCheckpoint(tmp_path))).fit(LanguageModel(), loader)
    assert first.global_step == 3
    (second := build()).fit(model, loader, ckpt_path=tmp_path / "on_exception.ckpt")
    cpu_trainer(tmp_path, max_steps=5).fit(expected, loader)
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), atol=1e-4, rtol=0)

    second.save_checkpoint(tmp_path / "after.ckpt")
    assert build().validate(LanguageModel(), sentences(8, 8), ckpt_path=tmp_path / "after.ckpt") == [
        pytest.approx(cpu_trainer(tmp_path).validate(expected, sentences(8, 8))[0], abs=1e-4)
    ]


@pytest.mark.tpu
def test_a_sharded_run_warns_of_changing_shapes(tmp_path):
    take, loader = catch_slowness(tmp_path), DataLoader(range(8, 20), batch_size=None, collate_fn=words)
    tpu_trainer(tmp_path, strategy="xla_spmd", max_epochs=1).fit(LanguageModel(), loader)
    (message,) = take()
    assert "`batch` has had 9 shapes" in message


@pytest.mark.tpu
def test_a_killed_sharded_worker_is_reported(tmp_path):
    model = LanguageModel()
    model.on_train_start = lambda: os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(RuntimeError, match="SIGKILL"):
        tpu_trainer(tmp_path, strategy="xla_spmd", max_epochs=1).fit(model, sentences(8, 8))


@pytest.mark.emulated("2x2x1")
def test_sharding_refuses_a_pod(tmp_path):
    with pytest.raises(ValueError, match="not a pod"):
        tpu_trainer(tmp_path, strategy="xla_spmd")
