import multiprocessing
import os
import signal

import pytest
import torch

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
