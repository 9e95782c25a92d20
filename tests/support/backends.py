"""Which tests run on which backend, and what lets those written for torch_xla run on TorchTPU from the same source."""

import functools
import importlib
import os
from pathlib import Path

from lightning_tpu.backend import XLA, installed_backend

TESTS = Path(__file__).parents[1]


@functools.cache
def _neutral():
    """File: the names of those of its tests that are about torch_xla alone."""
    files = {}
    for line in (TESTS / "backend_neutral.txt").read_text().splitlines():
        if entry := line.partition("#")[0].strip():
            if line.startswith(" "):
                [*files.values()][-1].add(entry)
            else:
                files[entry] = set()
    return files


def runs_here(path, *names):
    is_for_torchtpu, file = "torchtpu" in path.name, path.relative_to(TESTS).as_posix()
    if installed_backend() == XLA:
        return not is_for_torchtpu
    return is_for_torchtpu or (file in _neutral() and _neutral()[file].isdisjoint(names))


def stand_in_for_xla():
    """Call it before a test is imported."""
    from lightning.fabric.accelerators.torchtpu import TorchTPUAccelerator

    for package in ("fabric", "pytorch"):
        strategy = importlib.import_module(f"lightning.{package}.strategies.torchtpu").TorchTPUStrategy
        importlib.import_module(f"lightning.{package}.strategies").XLAStrategy = strategy
        helpers = importlib.import_module(f"tests_{package}.helpers.xla")
        helpers.world_size = TorchTPUAccelerator.auto_device_count
        helpers.global_rank = lambda: int(os.environ.get("RANK", 0))
