"""What takes a collective when a job spans several hosts, which may share no disk."""

import os
from collections.abc import Callable
from typing import Any

from fsspec.core import url_to_fs

from lightning.fabric.utilities.cloud_io import _is_local_file_protocol
from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla.device import _is_replicated
from lightning.fabric.utilities.xla.objects import _broadcast_object, _gather_objects


def _is_pod() -> bool:
    """Whether this process runs a rank of a job that has ranks on other hosts too."""
    if not _is_replicated():
        return False
    import torch_xla.runtime as xr

    return xr.world_size() > xr.local_device_count()


def _differs_between_hosts(path: _PATH) -> bool:
    """Whether some host of a pod lacks rank 0's file, or has another one under its name."""
    if not _is_pod() or not _is_local_file_protocol(path):
        return False
    location = url_to_fs(str(path))[1]
    version = (os.path.getsize(location), os.path.getmtime(location)) if os.path.isfile(location) else None
    return len(set(_gather_objects(version, "comparison of files") or [])) > 1


def _result_of_rank_zero(function: Callable[[], Any]) -> Any:
    import torch_xla.runtime as xr

    return _broadcast_object(function() if xr.global_ordinal() == 0 else None, src=0)
