import pytest

from lightning.pytorch.tuner import Tuner
from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, tpu_batches, tpu_trainer


@pytest.mark.stock("no attribute 'results'|hangs")
@pytest.mark.tpu
def test_lr_find_gives_the_suggestion_of_one_device(tmp_path):
    model, options = Regression(), {"num_training": 20, "min_lr": 1e-3}
    trainer = tpu_trainer(tmp_path, max_epochs=1)
    callbacks = list(trainer.callbacks)
    finder = Tuner(trainer).lr_find(model, tpu_batches(20), **options)
    expected = Tuner(cpu_trainer(tmp_path, max_epochs=1)).lr_find(Regression(), cpu_batches(20), **options)
    assert finder.results["loss"] == pytest.approx(expected.results["loss"], rel=1e-3)
    assert model.hparams.lr == finder.suggestion() == expected.suggestion()
    assert (trainer.callbacks, trainer.global_step) == (callbacks, 0)
    assert model.layer.weight.equal(Regression().layer.weight)
    assert not list(tmp_path.glob(".lr_find*"))
