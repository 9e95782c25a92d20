import os
import signal

import pytest
import torch

from lightning.fabric.plugins import TorchCheckpointIO, XLACheckpointIO
from lightning.fabric.utilities.load import _load_distributed_checkpoint


def _checkpoint(value):
    state = {0: {"step": torch.tensor(3.0), "mean": torch.full((4, 2), value)}}
    weights = torch.nn.BatchNorm1d(2).state_dict() | {"weight": torch.full((2,), value)}
    return {"state_dict": weights, "optimizer_states": [{"state": state, "groups": []}], "epoch": value, "loops": {}}


def _assert_holds(path, value):
    torch.testing.assert_close(XLACheckpointIO().load_checkpoint(path), _checkpoint(value))


@pytest.mark.tpu
@pytest.mark.parametrize("url", ["{}/a/b.ckpt", "file://{}/b.ckpt", "memory://{}/b.ckpt"])
def test_a_folder_of_shards_loads_as_it_was_saved(url, tmp_path):
    path = url.format(tmp_path)
    if "memory" not in url:  # a file gives way
        XLACheckpointIO().save_checkpoint(_checkpoint(0.0), path)
    for value in (1.0, 2.0):
        XLACheckpointIO(sharded=True).save_checkpoint(_checkpoint(value), path)
        _assert_holds(path, value)


@pytest.mark.stock("takes exactly one argument")
@pytest.mark.tpu
def test_lightning_consolidates_a_folder_of_shards(tmp_path):
    XLACheckpointIO(sharded=True).save_checkpoint(_checkpoint(1.0), tmp_path / "a.ckpt")
    whole = _load_distributed_checkpoint(tmp_path / "a.ckpt")
    torch.testing.assert_close(whole["state_dict"], _checkpoint(1.0)["state_dict"])
    assert whole["epoch"] == 1


class _Killer:
    """It is pickled after the shards have been written."""

    def __reduce__(self):
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.tpu
def test_a_failed_save_leaves_the_old_shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plugin = XLACheckpointIO(sharded=True)
    plugin.save_checkpoint(_checkpoint(1.0), "a.ckpt")
    for name in ("a.ckpt", "b.ckpt"):
        with pytest.raises(AttributeError, match="local object"):
            plugin.save_checkpoint({**_checkpoint(2.0), "hook": lambda: None}, name)
        assert os.listdir() == ["a.ckpt"]
    for name in ("a.ckpt", "b.ckpt"):
        if (pid := os.fork()) == 0:
            plugin.save_checkpoint({**_checkpoint(2.0), "hook": _Killer()}, name)
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
    _assert_holds("a.ckpt", 1.0)
    assert not os.path.exists("b.ckpt")

    plugin.save_checkpoint(_checkpoint(3.0), "a.ckpt")
    assert len(list(tmp_path.glob("a.ckpt/*/*.distcp"))) == 1
    plugin.save_checkpoint(_checkpoint(3.0), "c.ckpt")
    assert sorted(os.listdir()) == ["a.ckpt", "c.ckpt"]


@pytest.mark.tpu
def test_an_interrupt_after_the_index_is_replaced_keeps_the_new_shards(tmp_path, monkeypatch):
    def interrupted(source, target):
        replace(source, target)
        if str(target).endswith("a.ckpt/.metadata"):
            raise KeyboardInterrupt

    plugin, replace = XLACheckpointIO(sharded=True), os.replace
    plugin.save_checkpoint(_checkpoint(1.0), tmp_path / "a.ckpt")
    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        plugin.save_checkpoint(_checkpoint(2.0), tmp_path / "a.ckpt")
    _assert_holds(tmp_path / "a.ckpt", 2.0)


@pytest.mark.tpu
def test_a_file_stays_if_the_shards_cannot_take_its_place(tmp_path, monkeypatch):
    def interrupted(source, target):
        if os.path.isdir(source):
            raise KeyboardInterrupt
        replace(source, target)

    path, replace = tmp_path / "folder/a.ckpt", os.replace
    XLACheckpointIO().save_checkpoint(_checkpoint(1.0), path)
    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        XLACheckpointIO(sharded=True).save_checkpoint(_checkpoint(2.0), path)
    assert os.listdir(path.parent) == ["a.ckpt"]
    _assert_holds(path, 1.0)


@pytest.mark.tpu
def test_keys_that_print_alike_keep_their_values(tmp_path):
    values = iter(torch.arange(14.0).view(7, 2))
    extra = {1: next(values), "1": next(values), 2: {"a": next(values)}, "2": next(values), "2.a": next(values)}
    checkpoint = {"extra": {**extra, 3: [next(values)], "3": {"0": next(values)}}}
    XLACheckpointIO(sharded=True).save_checkpoint(checkpoint, tmp_path / "a.ckpt")
    torch.testing.assert_close(TorchCheckpointIO().load_checkpoint(tmp_path / "a.ckpt"), checkpoint)
