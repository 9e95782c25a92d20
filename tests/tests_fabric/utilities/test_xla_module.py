import pytest
import torch

from lightning.fabric import Fabric
from tests_fabric.helpers.xla import world_size


def _tied_model():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(6, 3), torch.nn.Linear(3, 6, bias=False))
    model[1].weight = model[0].weight
    return model


def _train_tied(fabric, path):
    model = _tied_model()
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=0.1))
    fabric.backward(model(torch.arange(6, device=fabric.device)).square().mean())
    optimizer.step()
    fabric.save(path, {"model": model})


@pytest.mark.stock("untied|not close")
@pytest.mark.tpu("2x1")
@pytest.mark.parametrize("devices", [1, "auto"])
def test_tied_weights_train_and_are_stored_once(devices, tmp_path):
    Fabric(accelerator="tpu", devices=devices).launch(_train_tied, tmp_path / "tpu.ckpt")
    Fabric(accelerator="cpu").launch(_train_tied, tmp_path / "cpu.ckpt")
    ours, expected = (torch.load(tmp_path / name, weights_only=True)["model"] for name in ("tpu.ckpt", "cpu.ckpt"))
    assert ours["0.weight"].data_ptr() == ours["1.weight"].data_ptr(), "untied"
    torch.testing.assert_close(ours, expected, atol=2e-2, rtol=0)
    assert not torch.allclose(ours["0.weight"], _tied_model()[0].weight, atol=2e-2)


def _normalize(fabric, rows):
    layer = fabric.setup(torch.nn.SyncBatchNorm(1))
    return layer(rows[fabric.global_rank :: fabric.world_size].to(fabric.device)).detach().cpu()


@pytest.mark.stock("own statistics")
@pytest.mark.tpu
def test_sync_batch_norm():
    rows = torch.arange(2.0 * world_size()).square().unsqueeze(1)
    result = Fabric(accelerator="tpu", devices="auto").launch(_normalize, rows)
    torch.testing.assert_close(result, torch.nn.BatchNorm1d(1)(rows)[:: world_size()], msg="own statistics")


def _move_then_set_up(fabric):
    model = torch.nn.Linear(1, 1, bias=False)
    optimizer = torch.optim.SGD([torch.nn.init.zeros_(model.weight)], lr=1)
    model, optimizer = fabric.setup(fabric.to_device(model), optimizer)
    fabric.backward(model(torch.ones(1, 1, device=fabric.device)).sum())
    optimizer.step()
    return model.weight.item()


@pytest.mark.stock("untrained")
@pytest.mark.tpu("2x1")
@pytest.mark.parametrize("devices", [1, "auto"])
def test_optimizer_built_before_the_move_trains(devices):
    assert Fabric(accelerator="tpu", devices=devices).launch(_move_then_set_up) == -1, "untrained"
