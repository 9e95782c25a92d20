import logging

import pytest
import torch
from torch.utils.data import DataLoader

from lightning.fabric import Fabric
from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, points, tpu_batches, tpu_trainer


def _log_to(path):
    for name in ("lightning.fabric", "lightning.pytorch"):
        logging.getLogger(name).addHandler(logging.FileHandler(path))


def _assert_trains(backend, devices, folder):
    model, reference = Regression(), Regression()
    batches = cpu_batches if devices == 1 else tpu_batches
    tpu_trainer(folder, devices=devices, max_epochs=1).fit(torch.compile(model, backend=backend), batches(3))
    cpu_trainer(folder, max_epochs=1).fit(reference, cpu_batches(3))
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), atol=2e-2, rtol=0, msg="untrained")


@pytest.mark.stock("BackendCompilerFailed|InductorError|pickle")
@pytest.mark.tpu
@pytest.mark.parametrize("devices", [1, "auto"])
def test_compiled_module_trains(devices, tmp_path):
    _log_to(tmp_path / "log")
    _assert_trains("inductor", devices, tmp_path)
    assert (tmp_path / "log").read_text().count("`torch.compile` is skipped") == 1


@pytest.mark.tpu
@pytest.mark.parametrize("devices", [1, "auto"])
def test_module_compiled_for_xla_trains(devices, tmp_path):
    _assert_trains("openxla", devices, tmp_path)


def test_compiled_module_logs_on_a_cpu(tmp_path):
    trainer = cpu_trainer(tmp_path, max_epochs=1)
    trainer.fit(torch.compile(Regression(), backend="eager"), DataLoader(points(4)), DataLoader(points(2)))
    assert trainer.callback_metrics.keys() == {"train_loss", "val_loss"}


def _use_both_backends(fabric):
    graphs = []

    def own_backend(graph, _inputs):
        graphs.append(graph)
        return graph

    model = fabric.setup(torch.compile(torch.nn.Linear(2, 1)))
    result = torch.compile(lambda value: value * 0 + 3, backend=own_backend)(model(torch.ones(2, device=fabric.device)))
    return result.item(), len(graphs)


@pytest.mark.stock("BackendCompilerFailed|InductorError")
@pytest.mark.tpu
def test_only_the_default_backend_is_skipped():
    assert Fabric(accelerator="tpu", devices=1).launch(_use_both_backends) == (3, 1)
