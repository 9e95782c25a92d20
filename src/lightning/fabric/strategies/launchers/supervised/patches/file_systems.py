"""Takes fsspec's file systems through a fork, which their connections and their event loop don't survive."""

import gc
from typing import Any

from fsspec.asyn import AsyncFileSystem, sync
from lightning_utilities.core.inheritance import get_all_subclasses


def _ready_for_fork() -> list[Any]:
    """Returns the file systems in use. While gcsfs has a gRPC channel open, a fork crashes when it opens its own."""
    in_use = [fs for cls in get_all_subclasses(AsyncFileSystem) for fs in cls._cache.values()]
    with_channels = [fs for fs in in_use if hasattr(fs, "_close_resources") and not fs.asynchronous]
    for fs in with_channels:
        sync(fs.loop, fs._close_resources)
        fs.__init__(*fs.storage_args, **fs.storage_options)
    if with_channels:
        gc.collect()  # gRPC stops its threads when the last channel is freed
    return in_use


def _reconnect(launch: Any) -> None:
    """In the fork."""
    for fs in launch.file_systems:
        fs.__dict__ = type(fs)(*fs.storage_args, **fs.storage_options).__dict__
