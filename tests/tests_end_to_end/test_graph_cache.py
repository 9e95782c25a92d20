"""The emulated torch_xla can't load a graph, so there a graph counts as known if its key is found."""

import os
import resource
import shutil
import sys
import time
from pathlib import Path

import pytest
import torch

from lightning.pytorch import Callback
from tests_pytorch.helpers.xla import Regression, note, notes, tpu_batches, tpu_trainer, world_size


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PL_XLA_CACHE_GB", "")
    yield (folder := tmp_path / "home" / "lightning")
    _reboot(folder)


def _reboot(cache):
    from lightning.fabric.utilities.torchtpu.persistent_cache import _SHARED_MEMORY, _name_in_memory

    shutil.rmtree(_SHARED_MEMORY / _name_in_memory(cache / "torchtpu"), ignore_errors=True)


def _entries(cache):
    return [path for path in cache.rglob("*") if path.is_file() and "lock" not in path.name]


class NewGraphs(Callback):
    def teardown(self, trainer, module, stage):
        if metrics := sys.modules.get("torch_xla.debug.metrics"):
            found = ("PersistentCacheDeserializeFailure", "UncachedCompile")
            unloaded, compiled = (metrics.counter_value(name) or 0 for name in found)
            # On v2 and v3, the first rank of a process deletes what it can't load, and both compile it
            ranks = sys.modules["torch_xla.runtime"].addressable_device_count()
            note(".", "new", max(0, compiled - ranks * unloaded))
        else:
            note(".", "new", torch.tpu._get_cache_stats().num_compilations)


def _run(stage="fit", model=None):
    """Returns the weights, and the new graphs of each rank."""
    trainer = tpu_trainer(".", max_epochs=1, callbacks=NewGraphs())
    getattr(trainer, stage)(model := model or Regression(), tpu_batches(3))
    return model.layer.weight.tolist(), list(notes(".", "new").values())


@pytest.mark.tpu("2x1", min_ranks=2)
def test_a_second_run_and_a_later_stage_find_every_graph(cache):
    weights, new = _run()
    assert min(new) > 0
    _run("validate")
    keys = set(_entries(cache))
    assert _run() == (weights, [0] * world_size())
    assert _run("test")[1] == [0] * world_size()
    assert set(_entries(cache)) == keys


@pytest.mark.tpu("2x1", min_ranks=2)
def test_the_switch_keeps_nothing(cache):
    os.environ["PL_XLA_CACHE_GB"] = "0"
    assert min(_run()[1]) > 0
    assert not cache.exists()
    os.environ["PL_XLA_CACHE_GB"] = "off"
    with pytest.raises(ValueError, match="`PL_XLA_CACHE_GB` must be a number of gigabytes, or 0.*'off'"):
        _run()


@pytest.mark.tpu("2x1", min_ranks=2)
def test_what_a_killed_writer_has_left_is_replaced(cache):
    weights, _ = _run()
    for number, entry in enumerate(entries := _entries(cache)):
        os.truncate(entry, 100 * (number % 2))
    _reboot(cache)
    assert _run()[0] == weights
    assert min(entry.stat().st_size for entry in entries) > 100


class OnFullDisk(Regression):
    def setup(self, stage):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))

    def on_train_end(self):
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


@pytest.mark.slow
@pytest.mark.tpu("2x1", min_ranks=2)
def test_a_full_or_unusable_disk_stops_no_run(cache):
    cache.parent.touch()
    weights, _ = _run()
    cache.parent.unlink()
    assert _run(model=OnFullDisk())[0] == weights
    assert _run()[0] == weights
    assert _run() == (weights, [0] * world_size())


class Waiting(Regression):
    old: Path

    def on_train_end(self):
        deadline = time.monotonic() + 30
        while self.old.exists() and time.monotonic() < deadline:
            time.sleep(0.1)


@pytest.mark.tpu("2x1", min_ranks=2)
def test_the_graphs_that_were_used_longest_ago_make_room(cache):
    _run()
    entries, model = _entries(cache), Waiting()
    model.old = entries[0].with_name("old")
    model.old.write_bytes(bytes(10**7))
    os.utime(model.old, (0, 0))
    os.environ["PL_XLA_CACHE_GB"] = "0.01"
    assert _run(model=model)[1] == [0] * world_size()
    assert set(_entries(cache)) == set(entries)
