"""Reads a checkpoint that is a folder in the format of ``torch.distributed.checkpoint``, on any machine.

Its ``.metadata`` points to a subfolder. Beside the shards there lies the checkpoint's outline, in which meta tensors
stand for the real ones.

"""

import copy
import functools
import os
from collections.abc import Callable
from typing import Any

import torch
from fsspec.core import url_to_fs
from torch import Tensor

from lightning.fabric.utilities.rank_zero import rank_zero_warn
from lightning.fabric.utilities.types import _PATH

_INDEX = ".metadata"
_OUTLINE = "outline.pt"
_PREFIX = "shards-"


def _is_folder_of_shards(path: Any) -> bool:
    if not isinstance(path, (str, os.PathLike)) or str(path).startswith(("http:", "https:")):
        return False
    fs, location = url_to_fs(str(path))
    return fs.isfile(f"{location}/{_INDEX}") and any(f"/{_PREFIX}" in name for name in fs.ls(location, detail=False))


def _read_index(path: _PATH) -> Any:
    from torch.distributed.checkpoint._fsspec_filesystem import FsspecReader

    return FsspecReader(str(path)).read_metadata()


def _also_from_shards(load: Callable) -> Callable:
    """For a function that takes the path of a checkpoint, and then ``torch.load``'s ``map_location``."""

    @functools.wraps(load)
    def wrapper(path_or_url: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not _is_folder_of_shards(path_or_url):
            return load(path_or_url, map_location, *args, **kwargs)
        device = map_location if isinstance(map_location, (str, torch.device)) else "cpu"
        return _load_shards(path_or_url, lambda file: load(file, map_location, *args, **kwargs), device)

    return wrapper


def _load_shards(path: _PATH, load_file: Callable[[str], Any], device: Any = "cpu") -> dict[str, Any]:
    """Joins the shards, so they may come from any mesh."""
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint._fsspec_filesystem import FsspecReader

    index, places = _read_index(path), []

    def fill(keys: tuple[str, ...], stand_in: Tensor) -> Tensor:
        if not stand_in.is_meta:
            return stand_in
        places.append((".".join(keys), torch.zeros_like(stand_in, device=device)))
        return places[-1][1]

    checkpoint = _map_tensors(load_file(f"{path}/{index.storage_meta.modules[0]}/{_OUTLINE}"), fill)
    tensors = {name: tensor for name, tensor in places if name in index.state_dict_metadata}
    dcp.load(tensors, storage_reader=FsspecReader(str(path)), no_dist=True)
    if lost := [name for name, tensor in places if tensors.get(name) is not tensor]:
        rank_zero_warn(f"{str(path)!r} holds no values for {lost}, whose keys print like others. They are zeros.")
    return checkpoint


def _map_tensors(data: Any, function: Callable[[tuple[str, ...], Tensor], Tensor], keys: tuple[str, ...] = ()) -> Any:
    """Copies nested dicts and lists. ``function`` also gets the keys that lead to a tensor."""
    data = copy.copy(data)
    for key, value in list(data.items() if isinstance(data, dict) else enumerate(data)):
        if type(value) is Tensor and value.layout == torch.strided and value.numel():
            data[key] = function((*keys, str(key)), value)
        elif isinstance(value, (dict, list)):
            data[key] = _map_tensors(value, function, (*keys, str(key)))
    return data
