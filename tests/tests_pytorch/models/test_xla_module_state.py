import pytest
import torch
from torch.optim.swa_utils import get_ema_avg_fn

from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, tpu_batches, tpu_trainer

CLOSE = {"atol": 2e-2, "rtol": 2e-2}  # a TPU multiplies in bfloat16


class Tied(Regression):
    def __init__(self):
        super().__init__(lr=0.01)
        torch.manual_seed(0)
        first, second = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
        second.weight = first.weight
        self.layer = torch.nn.Sequential(first, second, self.layer)

    def on_fit_end(self):
        self.tied_at_the_end = self.layer[0].weight is self.layer[1].weight


@pytest.mark.stock("untied")
@pytest.mark.tpu
@pytest.mark.parametrize("devices", [1, "auto"])
def test_weights_stay_tied(devices, tmp_path):
    model, trainer = Tied(), tpu_trainer(tmp_path, devices=devices, max_epochs=1, enable_checkpointing=True)
    trainer.fit(model, tpu_batches(1))
    saved = torch.load(trainer.checkpoint_callback.best_model_path, weights_only=True)["state_dict"]
    assert saved["layer.0.weight"].data_ptr() == saved["layer.1.weight"].data_ptr(), "untied"
    assert model.tied_at_the_end
    assert model.layer[0].weight is model.layer[1].weight is trainer.optimizers[0].param_groups[0]["params"][0]


@pytest.mark.stock("pickle|hangs")
@pytest.mark.tpu
def test_weight_averaging_with_an_ema_function(tmp_path):
    averaging, models = pytest.importorskip("lightning.pytorch.callbacks.weight_averaging"), []
    for make_trainer, batches in ((tpu_trainer, tpu_batches), (cpu_trainer, cpu_batches)):
        models.append(Tied())
        trainer = make_trainer(tmp_path, max_epochs=2, callbacks=averaging.WeightAveraging(avg_fn=get_ema_avg_fn(0.8)))
        trainer.fit(models[-1], batches(3), batches(1))
    torch.testing.assert_close(models[0].state_dict(), models[1].state_dict(), **CLOSE)


class Normalized(Regression):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), self.layer)


@pytest.mark.stock("own statistics")
@pytest.mark.tpu("2x1", min_ranks=2)
def test_sync_batchnorm(tmp_path):
    model, reference = Normalized(), Normalized()
    tpu_trainer(tmp_path, max_epochs=1, sync_batchnorm=True).fit(model, tpu_batches(3))
    cpu_trainer(tmp_path, max_epochs=1).fit(reference, cpu_batches(3))
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), **CLOSE, msg="own statistics")
    assert type(model.layer[1]) is torch.nn.BatchNorm1d
