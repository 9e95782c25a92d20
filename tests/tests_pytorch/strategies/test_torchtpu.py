import pytest
import torch

from lightning.pytorch.callbacks import DeviceStatsMonitor
from lightning.pytorch.loggers import CSVLogger
from tests_fabric.helpers.torchtpu import adam, saved_devices, trained_on_cpu
from tests_pytorch.helpers.torchtpu import TiedModule, fit


@pytest.mark.stock(r"tensor\(0.\) == 1|Requirement 'torch_xla")
@pytest.mark.tpu
@pytest.mark.parametrize("accelerator", ["auto", "tpu"])
def test_one_chip_trains_tied_weights_with_an_early_optimizer(accelerator, tmp_path):
    optimizer = adam(model := TiedModule())
    model.configure_optimizers = lambda: optimizer
    assert fit(model, tmp_path, accelerator=accelerator, devices=1).callback_metrics["on_tpu"] == 1
    assert model.network[0].weight is model.network[2].weight
    torch.testing.assert_close(model.network.state_dict(), trained_on_cpu(3))


@pytest.mark.tpu
def test_a_checkpoint_goes_from_the_chip_to_a_cpu_and_back(tmp_path):
    path, model = tmp_path / "a.ckpt", TiedModule()
    model.on_train_end = lambda: model.trainer.save_checkpoint(path)
    for epochs, accelerator in enumerate(["tpu", "cpu", "tpu"], 1):
        fit(model, tmp_path, epochs, path if epochs > 1 else None, accelerator=accelerator, devices=1)
        assert saved_devices(path) == {"cpu"}
    torch.testing.assert_close(model.network.state_dict(), trained_on_cpu(3))


@pytest.mark.tpu
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_mixed_precision_takes_effect(precision, tmp_path):
    model, seen = TiedModule(), []
    model.network.register_forward_hook(lambda _layer, _inputs, output: seen.append(output.dtype))
    fit(model, tmp_path, 1, devices=1, precision=precision)
    assert seen == [torch.bfloat16]


@pytest.mark.tpu
def test_device_stats_can_be_monitored(tmp_path):
    options = {"logger": CSVLogger(tmp_path), "log_every_n_steps": 1, "callbacks": DeviceStatsMonitor()}
    trainer = fit(TiedModule(), tmp_path, 1, devices=1, **options)
    assert any("bytes" in name for name in trainer.logger.experiment.metrics_keys)
