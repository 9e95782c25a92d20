import collections
import gc
import http
import multiprocessing
import os
import signal

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torchmetrics import MeanMetric

from lightning.fabric import Fabric
from lightning.fabric.plugins import XLACheckpointIO


def _save_too_much(path, on_excess):
    import resource

    signal.signal(signal.SIGXFSZ, on_excess)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    XLACheckpointIO().save_checkpoint({"step": 2, "weights": torch.zeros(100_000)}, path)


@pytest.mark.stock("failed (finding central directory|reading zip)|Invalid argument")
@pytest.mark.tpu
@pytest.mark.parametrize(("on_excess", "status"), [(signal.SIG_DFL, -25), (signal.SIG_IGN, 1)], ids=["kill", "error"])
def test_failed_save_keeps_the_previous_checkpoint(on_excess, status, tmp_path):
    path = tmp_path / "last.ckpt"
    XLACheckpointIO().save_checkpoint({"step": 1}, path)
    writer = multiprocessing.get_context("fork").Process(target=_save_too_much, args=(path, on_excess))
    writer.start()
    writer.join(60)
    assert writer.exitcode == status
    assert torch.load(path, weights_only=True) == {"step": 1}
    assert os.listdir(tmp_path) == ["last.ckpt"]


@pytest.mark.stock("Parent directory file:")
@pytest.mark.tpu
def test_save_to_a_url(tmp_path):
    fabric = Fabric(accelerator="tpu", devices=1)
    fabric.save(f"file://{tmp_path}/new/a.ckpt", {"weights": torch.ones(2, device=fabric.device)})
    assert torch.load(tmp_path / "new" / "a.ckpt", weights_only=True)["weights"].tolist() == [1, 1]


@pytest.mark.tpu
def test_storage_options_are_refused(tmp_path):
    with pytest.raises(TypeError, match="not supported for `XLACheckpointIO`"):
        XLACheckpointIO().save_checkpoint({}, tmp_path / "a.ckpt", storage_options={})


Pair = collections.namedtuple("Pair", "left right")


class Slotted:
    __slots__ = ("tensor", "device")


@pytest.mark.stock("mappingproxy")
@pytest.mark.tpu("2x1")
def test_objects_stay_what_they_are_and_leave_the_device(tmp_path):
    fabric = Fabric(accelerator="tpu", devices=1)
    weight = torch.ones(2, device=fabric.device)
    slotted = Slotted()
    slotted.tensor, slotted.device = weight, fabric.device
    layers = torch.nn.ModuleList([torch.nn.BatchNorm1d(2), MeanMetric()]).to(fabric.device)
    plain = [(3, 3), http.HTTPStatus.OK, torch.optim.SGD, torch.Size([2]), collections.Counter([1, 1])]
    content = {"plain": plain, "pair": Pair(weight.detach(), 1), "slotted": slotted, "layers": [layers]}
    fabric.save(tmp_path / "a.ckpt", {**content, "state": layers})

    loaded = torch.load(tmp_path / "a.ckpt", weights_only=False)
    assert [(type(item), item) for item in loaded["plain"]] == [(type(item), item) for item in plain]
    norm, metric = loaded["layers"][0]
    assert type(norm.weight) is torch.nn.Parameter
    tensors = [loaded["pair"].left, loaded["slotted"].tensor, norm.weight, metric.mean_value]
    assert {metric.device, loaded["slotted"].device, *(tensor.device for tensor in tensors)} == {torch.device("cpu")}
    assert loaded["pair"].left.data_ptr() == loaded["slotted"].tensor.data_ptr()
    assert loaded["state"]._metadata == layers.state_dict()._metadata
    assert slotted.tensor.is_xla
    assert layers[1].device.type == "xla"


@pytest.mark.stock("copies linger")
@pytest.mark.tpu("2x1")
def test_host_copies_are_read_at_once_and_freed_at_once(tmp_path, monkeypatch):
    import torch_xla

    copies, read = [], torch_xla._XLAC._xla_get_cpu_tensors

    def read_and_watch(tensors):
        result = read(tensors)
        copies.append([StorageWeakRef(tensor.untyped_storage()) for tensor in result])
        return result

    fabric = Fabric(accelerator="tpu", devices=1)
    state = {name: torch.ones(4).to(fabric.device) for name in "abc"}
    monkeypatch.setattr(torch_xla._XLAC, "_xla_get_cpu_tensors", read_and_watch)
    gc.disable()
    fabric.save(tmp_path / "a.ckpt", state)
    assert [[copy.expired() for copy in transfer] for transfer in copies] == [[True] * 3], "copies linger"
