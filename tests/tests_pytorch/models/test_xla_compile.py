import logging

import pytest
import torch

from lightning.fabric import Fabric
from tests_pytorch.helpers.xla import Regression, cpu_batches, cpu_trainer, tpu_batches, tpu_trainer


def _log_to(path):
    for name in ("lightning.fabric", "lightning.pytorch"):
        logging.getLogger(name).addHandler(logging.FileHandler(path))


@pytest.mark.stock("BackendCompilerFailed|InductorError|pickle|hangs|untrained")
@pytest.mark.tpu
@pytest.mark.parametrize(("devices", "backend"), [(1, "inductor"), ("auto", "inductor"), ("auto", "openxla")])
def test_compiled_module_trains(devices, backend, tmp_path):
    _log_to(tmp_path / "log")
    model, reference = Regression(), Regression()
    batches = cpu_batches if devices == 1 else tpu_batches
    tpu_trainer(tmp_path, devices=devices, max_epochs=1).fit(torch.compile(model, backend=backend), batches(3))
    cpu_trainer(tmp_path, max_epochs=1).fit(reference, cpu_batches(3))
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), atol=2e-2, rtol=0, msg="untrained")
    assert backend == "openxla" or (tmp_path / "log").read_text().count("`torch.compile` is skipped") == 1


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
