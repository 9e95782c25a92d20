"""Tells experiments apart, and finds the latest checkpoint of one in any of its logger's versions."""

import argparse
import hashlib
import os
import posixpath
import re
import sys
import time
import zipfile
from collections.abc import Iterator, Mapping, Sized
from contextlib import suppress
from typing import Any, NamedTuple, Optional

import torch
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from torch.utils._pytree import tree_leaves
from torch.utils.data import IterableDataset

import lightning.pytorch as pl
from lightning.fabric.utilities.data import sized_len
from lightning.fabric.utilities.describing import _checksum_of
from lightning.pytorch.loops.step_code import _StepCode
from lightning.pytorch.utilities.model_helpers import is_overridden

_SETTING_HOOKS = ("setup", "train_dataloader", "configure_model", "configure_optimizers")
_LABEL = re.compile(rb"experiment (\w+), command (\w+), (finished|unfinished), saved at (\d+\.\d{6})")


class _Found(NamedTuple):
    time: float
    path: str
    version: Optional[str]
    is_same_command: bool
    is_finished: bool


def _digest(*parts: Any) -> str:
    text = re.sub(r" at 0x[0-9a-f]+", "", repr(parts))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _experiment_of(trainer: "pl.Trainer") -> str:
    """Stands for what is trained and how. Call it before any hook has changed the module."""
    script = os.path.basename(getattr(sys.modules["__main__"], "__file__", None) or "")
    seed = torch.initial_seed() if torch.initial_seed() < 2**32 else None  # a larger one was not chosen
    owners = [owner for owner in (trainer.lightning_module, trainer.datamodule) if owner is not None]
    settings = [(type(owner).__qualname__, owner.hparams, _settings_of(owner)) for owner in owners]
    source = trainer.fit_loop._data_source
    loaders = [] if source.is_module() else tree_leaves(getattr(source.instance, "flattened", source.instance))
    data = [_rows_of(loader.dataset) for loader in loaders if hasattr(loader, "dataset")]
    options = trainer.precision, trainer.gradient_clip_val
    return _digest(script, seed, options, repr(trainer.lightning_module), settings, data)


def _settings_of(owner: Any) -> list[tuple[str, Any]]:
    """The attributes, globals and parsed arguments that make data and optimizers, and the floats that a step uses."""
    names = _StepCode([owner], [_SETTING_HOOKS]).mentions()
    in_step = _StepCode([owner], [("training_step",)]).mentions()
    outer = getattr(sys.modules.get(type(owner).__module__), "__dict__", {})
    tables: list[Mapping] = [outer, vars(owner)]
    for holder in [value for table in tables for name, value in table.items() if name in names or name in in_step]:
        if isinstance(holder, argparse.Namespace):
            tables.append(vars(holder))
    return [
        (name, value)
        for table in tables
        for name, value in sorted(table.items())
        if (name in names and type(value) in (bool, int, float, str)) or (name in in_step and type(value) is float)
    ]


def _rows_of(dataset: Any) -> Any:
    """Its length and a sample of what it holds, such as the indices of a fold."""
    parts = getattr(dataset, "__dict__", {"": dataset}).values()
    sample = _checksum_of([part for part in parts if isinstance(part, Sized) and not isinstance(part, str)])
    return None if isinstance(dataset, IterableDataset) else sized_len(dataset), sample


def _command() -> str:
    return _digest([] if "ipykernel" in sys.modules else sys.argv[1:])


def _label(experiment: str, is_finished: bool) -> str:
    """Goes into each checkpoint, where it can be found without loading anything."""
    state = "finished" if is_finished else "unfinished"
    return f"experiment {experiment}, command {_command()}, {state}, saved at {time.time():.6f}"


def _take_latest_checkpoint(trainer: "pl.Trainer", experiments: set[str]) -> Optional[str]:
    """The callbacks go on saving beside it, or they would forget their best checkpoints.

    A run that was started with other arguments counts only while it is unfinished, and if there is no other.

    """
    found = sorted(each for file in _files(trainer) if (each := _inspect(*file, experiments)))
    if same := [each for each in found if each.is_same_command]:
        found = [each for each in found if each.version == same[-1].version]
    if not found or (found[-1].is_finished and not same):
        return None
    for callback in trainer.checkpoint_callbacks if found[-1].version else ():
        if isinstance(callback, pl.callbacks.ModelCheckpoint):
            callback.dirpath = _folder_of(callback, trainer, found[-1].version)
    return found[-1].path


def _savers(trainer: "pl.Trainer") -> list[Any]:
    callbacks, module = list(trainer.callbacks), trainer.lightning_module
    if is_overridden("configure_callbacks", module):  # which the Trainer has yet to call
        callbacks += tree_leaves(module.configure_callbacks())
    return [callback for callback in callbacks if isinstance(callback, pl.callbacks.Checkpoint)]


def _own_version(trainer: "pl.Trainer") -> str:
    """The folder under which Lightning puts checkpoints by default."""
    if not trainer.loggers:
        return trainer.default_root_dir
    logger = trainer.loggers[0]
    version = logger.version if isinstance(logger.version, str) else f"version_{logger.version}"
    return os.path.join(logger.save_dir or trainer.default_root_dir, str(logger.name), version)


def _versions(trainer: "pl.Trainer") -> list[str]:
    """The names of the logger's other versions. One that the script has chosen is an experiment of its own."""
    if not trainer.loggers:
        return []
    own = _own_version(trainer)
    if not getattr(trainer.logger, "_has_picked_version", True):
        return []
    return sorted({posixpath.basename(path) for path in _listing(os.path.dirname(own))} - {os.path.basename(own)})


def _folder_of(callback: Any, trainer: "pl.Trainer", version: Optional[str] = None) -> str:
    """Where the callback saves, or would have saved under another version."""
    own = _own_version(trainer)
    other = os.path.join(os.path.dirname(own), version) if version else own
    if (folder := getattr(callback, "dirpath", None)) is None:
        return os.path.join(other, "checkpoints")
    for old, new in ((own, other), (os.path.realpath(own), os.path.realpath(other))):
        if f"{folder}/".startswith(f"{old}/"):
            return new + str(folder).removeprefix(old)
    return str(folder)


def _files(trainer: "pl.Trainer") -> Iterator[tuple[str, Optional[str]]]:
    """Each with its version, or ``None`` if it is where Lightning itself would look."""
    savers, folders = _savers(trainer), {}  # type: ignore[var-annotated]
    for version in (None, *_versions(trainer)):
        for callback in savers:
            folders.setdefault(_folder_of(callback, trainer, version), version)
    for folder, version in folders.items():
        yield from ((path, version) for path in _listing(folder))


def _listing(folder: str) -> list[str]:
    fs, location = url_to_fs(folder)
    fs.invalidate_cache(location)
    names = fs.ls(location, detail=False) if fs.isdir(location) else []
    names = [name for name in names if not posixpath.basename(name).startswith(".")]
    return names if isinstance(fs, LocalFileSystem) else list(map(fs.unstrip_protocol, names))


def _inspect(path: str, version: Optional[str], experiments: set[str]) -> Optional[_Found]:
    """A ``last.ckpt`` without a label comes from another accelerator, or from an earlier release."""
    fs, location = url_to_fs(path)
    with suppress(OSError, zipfile.BadZipFile, StopIteration):
        location = f"{location}/meta.pt" if fs.isfile(f"{location}/.metadata") else location
        with fs.open(location, "rb") as file, zipfile.ZipFile(file) as archive:
            outline = archive.read(next(name for name in archive.namelist() if name.endswith("/data.pkl")))
        if label := _LABEL.search(outline):
            experiment, command, state, saved_at = (part.decode() for part in label.groups())
            if experiment in experiments:
                return _Found(float(saved_at), path, version, command == _command(), state == "finished")
        elif version is None and posixpath.basename(path).startswith("last") and b"lr_schedulers" in outline:
            return _Found(fs.modified(location).timestamp(), path, version, True, False)
    return None
