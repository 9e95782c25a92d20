"""Turns TorchTPU's cache of compiled programs on. The runtime itself shares it between processes and versions."""

import functools
import os
import tempfile
import warnings
from pathlib import Path

from lightning.fabric.utilities.graph_cache import _cache_size, _default_folder, _digest, _keep_small, _report_unusable

_ON_DISK = "TORCH_TPU_TIER3_COMPILATION_CACHE_ROOT"
_IN_MEMORY = "TORCH_TPU_TIER2_COMPILATION_CACHE"  # names a folder in shared memory, through which the disk is read
_SHARED_MEMORY = Path("/dev/shm/torch_tpu_cache")
_SHARE_IN_MEMORY = 0.1  # of the size


def _name_in_memory(folder: object) -> str:
    return f"lightning-{_digest(os.getuid(), str(folder))}"


def _name_cache_folders() -> None:
    """Call it before the runtime starts. A script that has set a cache up itself keeps it."""
    if not _cache_size() or _ON_DISK in os.environ or _IN_MEMORY in os.environ:
        return
    folder = _default_folder("torchtpu")
    try:
        for each in (folder, _SHARED_MEMORY / _name_in_memory(folder)):  # the runtime aborts if it can't write there
            each.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=each).close()
    except OSError as error:
        _report_unusable(error)
        return
    os.environ.update({_ON_DISK: str(folder), _IN_MEMORY: _name_in_memory(folder)})
    warnings.filterwarnings("ignore", ".* the TORCH_TPU_TIER._COMPILATION_CACHE.* is an experimental")
    # It would compile each program beside reading it, as suits a slow network drive
    os.environ.setdefault("TORCH_TPU_INTERNAL_TIER3_COMPILATION_CACHE_LOCAL_BACKUP_TASK", "0")


@functools.cache
def _bound_cache_folders() -> None:
    """Call it in a process that compiles."""
    if (name := os.environ.get(_IN_MEMORY)) and name == _name_in_memory(os.environ.get(_ON_DISK)):
        _keep_small(Path(os.environ[_ON_DISK]), "*", _cache_size())
        _keep_small(_SHARED_MEMORY / name, "*", _SHARE_IN_MEMORY * _cache_size())
