"""A checkpoint as a folder in the format of ``torch.distributed.checkpoint``.

Each save writes into a subfolder of its own, and then replaces ``.metadata``, which points there. So a failure leaves
the old checkpoint. Beside the shards lies the checkpoint's outline, in which meta tensors stand for the real ones.

"""

import copy
import os
import pickle
import posixpath
import uuid
from collections.abc import Callable
from typing import Any

import torch
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from torch import Tensor

from lightning.fabric.utilities.atomic_file import _open_atomically
from lightning.fabric.utilities.types import _PATH
from lightning.fabric.utilities.xla.host_copy import _save_from_host

_INDEX, _OUTLINE, _PLAIN_VALUES, _PREFIX = ".metadata", "outline.pt", "meta.pt", "shards-"


def _is_folder_of_shards(path: _PATH) -> bool:
    fs, location = url_to_fs(str(path))
    return fs.isfile(f"{location}/{_INDEX}")


def _current_subfolder(path: _PATH) -> str:
    from torch.distributed.checkpoint._fsspec_filesystem import FsspecReader

    index: Any = FsspecReader(str(path)).read_metadata()
    return index.storage_meta.modules[0]


def _save_shards(checkpoint: dict[str, Any], path: _PATH) -> None:
    fs, location = url_to_fs(str(path))
    path, name = fs.unstrip_protocol(location), f"{_PREFIX}{uuid.uuid4().hex}"
    # A local folder can appear whole
    is_staged = isinstance(fs, LocalFileSystem) and not _is_folder_of_shards(path)
    folder = f"{posixpath.dirname(path)}/.{name}.partial" if is_staged else str(path)
    try:
        _write(checkpoint, folder, name)
        if is_staged:
            _move_folder(url_to_fs(folder)[1], location)
    except BaseException:
        partial = folder if is_staged else f"{folder}/{name}"
        if fs.exists(partial) and (is_staged or _current_subfolder(path) != name):
            fs.rm(partial, recursive=True)
        raise
    for other in fs.ls(location, detail=False):
        if posixpath.basename(other).startswith(_PREFIX) and posixpath.basename(other) != name:
            fs.rm(other, recursive=True)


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
    from torch.distributed.checkpoint._fsspec_filesystem import FsspecReader, FsspecWriter
    from torch_xla.experimental.distributed_checkpoint import SPMDSavePlanner

    tensors: dict[str, Any] = {}
    outline = _exchange(checkpoint, tensors, lambda tensor: (tensor.detach(), _like(tensor, "meta")))
    if torch_xla._XLAC._xla_runtime_is_initialized():
        torch_xla.sync()  # only what has been computed has shards
    dcp.save(tensors, storage_writer=FsspecWriter(f"{folder}/{name}"), planner=SPMDSavePlanner(), no_dist=True)
    index: Any = FsspecReader(f"{folder}/{name}").read_metadata()
    for item in index.storage_data.values():
        item.relative_path = f"{name}/{item.relative_path}"
    # Lightning's `consolidate_checkpoint` joins these with the tensors
    plain = {key: value for key, value in checkpoint.items() if str(key) not in tensors}
    for content, file_name in ((outline, f"{name}/{_OUTLINE}"), (plain, _PLAIN_VALUES)):
        with _open_atomically(f"{folder}/{file_name}") as file:
            _save_from_host(content, lambda on_host: torch.save(on_host, file))
    index.storage_meta.modules = [name]
    with _open_atomically(f"{folder}/{_INDEX}") as file:
        pickle.dump(index, file)


def _load_shards(path: _PATH, load_file: Callable[[str], Any]) -> dict[str, Any]:
    """Joins the shards on the host, so they may come from any mesh."""
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint._fsspec_filesystem import FsspecReader

    tensors: dict[str, Any] = {}
    outline = load_file(f"{path}/{_current_subfolder(path)}/{_OUTLINE}")
    checkpoint = _exchange(outline, tensors, lambda stand_in: (tensor := _like(stand_in, "cpu"), tensor))
    dcp.load(tensors, storage_reader=FsspecReader(str(path)), no_dist=True)
    return checkpoint


def _like(tensor: Tensor, device: str) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=device)


def _exchange(data: Any, taken: dict[str, Any], split: Callable[[Tensor], tuple[Tensor, Tensor]]) -> Any:
    """Copies nested dicts and lists. ``split`` gives what ``taken`` and the copy get in the place of a tensor."""
    data = copy.copy(data)
    for key, value in list(data.items() if isinstance(data, dict) else enumerate(data)):
        if type(value) is Tensor and value.layout == torch.strided and value.numel():
            taken[str(key)], data[key] = split(value)
        elif isinstance(value, (dict, list)):
            inner: dict[str, Any] = {}
            data[key] = _exchange(value, inner, split)
            taken.update({str(key): inner} if inner else {})
    return data
