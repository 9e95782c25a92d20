"""As much of torch_xla as a test of ranks or of the launcher needs, for machines without it."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import resource_sharer
from types import ModuleType


def _spawn(function, args=(), **_):
    """Like torch_xla's, it sends the call through a pool of forked processes. It runs rank 0 alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(function, 0, *args).result()
    resource_sharer.stop()  # the thread that pickling a tensor starts


def use_cpu_runtime(monkeypatch, world_size):
    """Stands for one process with ``world_size`` devices."""
    counts = dict.fromkeys(("world_size", "local_device_count", "addressable_device_count"), lambda: world_size)
    contents = {
        "torch_xla": {},
        "torch_xla.runtime": {**counts, "global_ordinal": lambda: 0, "local_ordinal": lambda: 0},
        "torch_xla.core": {},
        "torch_xla.core.xla_model": {
            "rendezvous": lambda _: None,
            "get_xla_supported_devices": lambda: range(world_size),
        },
        "torch_xla.distributed": {},
        "torch_xla.distributed.xla_multiprocessing": {"spawn": _spawn},
    }
    for name, attributes in contents.items():
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        vars(sys.modules[name]).update(attributes)
    for name in ("fabric.plugins.environments.xla", "pytorch.strategies.xla", "pytorch.strategies.launchers.xla"):
        monkeypatch.setattr(f"lightning.{name}._XLA_AVAILABLE", True)
