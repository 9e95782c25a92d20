import fcntl
import os
from pathlib import Path

import pytest
import torch

from lightning.fabric import Fabric
from tests_fabric.helpers.xla import on_every_rank

VARIABLE = "XLA_PERSISTENT_CACHE_PATH"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv("PL_XLA_CACHE_GB", "1")
    return tmp_path / "cache"


def _compile(fabric):
    assert (torch.ones(3).to(fabric.device) * 2).tolist() == [2, 2, 2]
    return os.getpid(), Path(os.environ[VARIABLE]).resolve()


def _folders(tmp_path):
    return [folder for _, folder in on_every_rank(_compile, tmp_path)]


@pytest.mark.stock("share a folder")
@pytest.mark.tpu("2x2", permute_ranks=True, min_ranks=2)
def test_each_process_has_one_folder_in_every_launch(cache, tmp_path, monkeypatch):
    processes, folders = zip(*on_every_rank(_compile, tmp_path))
    assert len(set(folders)) == len(set(processes)), "processes share a folder"
    assert len(set(zip(processes, folders))) == len(set(processes))
    assert all(cache in folder.parents and any(folder.iterdir()) for folder in folders)
    assert os.environ[VARIABLE] == str(cache)

    # Rank 0's is gone, as in a cache that was filled without folders
    folders[0].parent.rename(tmp_path / "moved")
    monkeypatch.setenv("XLA_PERSISTENT_CACHE_READ_ONLY", "1")
    assert _folders(tmp_path) == [cache if folder == folders[0] else folder for folder in folders]


@pytest.mark.tpu("2x1", min_ranks=2)
def test_a_folder_that_another_job_holds_is_left_to_it(cache, tmp_path):
    held = _folders(tmp_path)
    with (held[0].parent / "lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        assert held[0] not in _folders(tmp_path)
    assert _folders(tmp_path) == held


@pytest.mark.tpu("2x1", min_ranks=2)
def test_another_version_has_other_folders(cache, tmp_path, monkeypatch):
    before = _folders(tmp_path)
    (record := tmp_path / "libtpu-99.dist-info").mkdir()
    (record / "METADATA").write_text("Name: libtpu\nVersion: 99")
    monkeypatch.syspath_prepend(tmp_path)
    assert set(_folders(tmp_path)).isdisjoint(before)


@pytest.mark.tpu
def test_each_precision_of_products_has_a_folder(cache):
    from torch_xla.backends import set_mat_mul_precision

    (fabric := Fabric(accelerator="tpu", devices=1)).launch()
    folders = []
    for precision in ("default", "highest", "default"):
        set_mat_mul_precision(precision)
        folders.append(_compile(fabric)[1])
    assert folders[0] == folders[2] != folders[1]
