"""Saves a checkpoint as a folder of shards, which ``shard_folders.py`` describes.

Each save writes into a subfolder of its own, and then replaces ``.metadata``, which points there. So a failure leaves
the old checkpoint.

"""

import functools
import glob
import os
import pickle
import posixpath
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from torch import Tensor

from lightning.fabric.utilities.atomic_file import _open_atomically
from lightning.fabric.utilities.shard_folders import (
    _INDEX,
    _OUTLINE,
    _PREFIX,
    _is_folder_of_shards,
    _map_tensors,
    _read_index,
)
from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla.host_copy import _save_from_host

_PLAIN_VALUES = "meta.pt"


def _save_shards(checkpoint: dict[str, Any], path: _PATH) -> None:
    fs, location = url_to_fs(str(path))
    path, name = fs.unstrip_protocol(location), f"{_PREFIX}{uuid.uuid4().hex}"
    # A local folder can appear whole
    is_staged = isinstance(fs, LocalFileSystem) and not _is_folder_of_shards(path)
    folder = f"{posixpath.dirname(path)}/.{name}.partial" if is_staged else str(path)
    if isinstance(fs, LocalFileSystem):
        _remove_abandoned(os.path.dirname(location))
    try:
        with _locked(url_to_fs(folder)[1], must_lock=False) if is_staged else nullcontext():
            _write(checkpoint, folder, name)
            if is_staged:
                _move_folder(url_to_fs(folder)[1], location)
    except BaseException:
        partial = folder if is_staged else f"{folder}/{name}"
        if fs.exists(partial) and (is_staged or not _is_current(path, name)):
            fs.rm(partial, recursive=True)
        raise
    for other in fs.ls(location, detail=False):
        if posixpath.basename(other).startswith(_PREFIX) and posixpath.basename(other) != name:
            fs.rm(other, recursive=True)


def _is_current(path: _PATH, name: str) -> bool:
    return _is_folder_of_shards(path) and _read_index(path).storage_meta.modules == [name]


def _remove_abandoned(parent: str) -> None:
    """The folders of saves that were killed. One that is under way holds a lock on its own."""
    for folder in glob.glob(f"{glob.escape(parent)}/.{_PREFIX}*.partial"):
        with suppress(OSError), _locked(folder):
            shutil.rmtree(folder)


@contextmanager
def _locked(folder: str, must_lock: bool = True) -> Iterator[None]:
    import fcntl

    os.makedirs(folder, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with nullcontext() if must_lock else suppress(OSError):  # not every file system has locks
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _move_folder(source: str, target: str) -> None:
    """No rename puts a folder in the place of a file, so the file waits aside."""
    aside = f"{source}.replaced"
    try:
        if os.path.isfile(target) or os.path.islink(target):
            os.replace(target, aside)
        os.replace(source, target)
    finally:
        if os.path.lexists(aside) and os.path.lexists(target):
            os.remove(aside)
        elif os.path.lexists(aside):
            os.replace(aside, target)


def _write(checkpoint: dict[str, Any], folder: str, name: str) -> None:
    import torch.distributed.checkpoint as dcp
    import torch_xla
    from torch.distributed.checkpoint._fsspec_filesystem import FsspecWriter
    from torch_xla.experimental.distributed_checkpoint import SPMDSavePlanner

    tensors: dict[str, Any] = {}
    outline = _map_tensors(checkpoint, functools.partial(_take_out, tensors, set()))
    if torch_xla._XLAC._xla_runtime_is_initialized():
        torch_xla.sync()  # only what has been computed has shards
    dcp.save(tensors, storage_writer=FsspecWriter(f"{folder}/{name}"), planner=SPMDSavePlanner(), no_dist=True)
    index: Any = _read_index(f"{folder}/{name}")
    for item in index.storage_data.values():
        item.relative_path = f"{name}/{item.relative_path}"
    # Where Lightning's own folders have what is no tensor
    plain = {key: value for key, value in checkpoint.items() if str(key) not in tensors}
    for content, file_name in ((outline, f"{name}/{_OUTLINE}"), (plain, _PLAIN_VALUES)):
        with _open_atomically(f"{folder}/{file_name}") as file:
            _save_from_host(content, lambda on_host: torch.save(on_host, file))
    index.storage_meta.modules = [name]
    with _open_atomically(f"{folder}/{_INDEX}") as file:
        pickle.dump(index, file)


def _take_out(tensors: dict[str, Any], names: set[str], keys: tuple[str, ...], tensor: Tensor) -> Tensor:
    """Shards go by their keys as text. A tensor whose name is taken, as by ``1`` for ``"1"``, stays in the outline."""
    for key in keys[:-1]:
        if not isinstance(tensors := tensors.setdefault(key, {}), dict):
            return tensor
    if keys[-1] in tensors or ".".join(keys) in names:
        return tensor
    names.add(".".join(keys))
    tensors[keys[-1]] = tensor.detach()
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
