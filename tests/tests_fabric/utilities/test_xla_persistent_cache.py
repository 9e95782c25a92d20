import os
from pathlib import Path

import pytest
import torch

from lightning.fabric import Fabric
from tests_fabric.helpers.xla import on_every_rank

VARIABLE = "XLA_PERSISTENT_CACHE_PATH"


def _compile(fabric):
    assert (torch.ones(3).to(fabric.device) * 2).tolist() == [2, 2, 2]
    return os.getpid(), os.environ[VARIABLE]


@pytest.mark.stock("share a folder")
@pytest.mark.tpu("2x2", permute_ranks=True, min_ranks=2)
def test_each_process_has_one_folder_in_every_launch(tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    monkeypatch.setenv(VARIABLE, str(cache))
    processes, folders = zip(*on_every_rank(_compile, tmp_path))
    assert len(set(folders)) == len(set(processes)), "processes share a folder"
    assert len(set(zip(processes, folders))) == len(set(processes))
    assert set(cache.iterdir()) == set(map(Path, folders))
    assert all(any(folder.iterdir()) for folder in cache.iterdir())
    assert os.environ[VARIABLE] == str(cache)

    # Rank 0's is gone, as in a cache that was filled without folders
    Path(folders[0]).rename(tmp_path / "moved")
    monkeypatch.setenv("XLA_PERSISTENT_CACHE_READ_ONLY", "1")
    expected = [str(cache) if folder == folders[0] else folder for folder in folders]
    assert [folder for _, folder in on_every_rank(_compile, tmp_path)] == expected


@pytest.mark.tpu
def test_one_device_uses_the_path_itself(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(tmp_path / "cache"))
    Fabric(accelerator="tpu", devices=1).launch(_compile)
    assert {path.is_file() for path in (tmp_path / "cache").iterdir()} == {True}
