"""Keeps the files of ``CSVLogger`` and ``TensorBoardLogger`` from losing or repeating a row when a run is resumed."""

import contextvars
import csv
import io
import posixpath
import zlib
from collections.abc import Iterator
from typing import Any

from fsspec.core import url_to_fs

import lightning.pytorch as pl
from lightning.fabric.loggers import CSVLogger, TensorBoardLogger
from lightning.fabric.loggers.csv_logs import _ExperimentWriter
from lightning.fabric.utilities.atomic_file import _replace_content
from lightning.fabric.utilities.continued_logs import _continues_logs
from lightning.fabric.utilities.types import _PATH

_TABLE = _ExperimentWriter.NAME_METRICS_FILE


def _url(path: _PATH) -> str:
    fs, location = url_to_fs(str(path))
    return fs.unstrip_protocol(location)


def _loggers(trainer: "pl.Trainer", *classes: type) -> list[Any]:
    return [logger for logger in trainer.loggers if isinstance(logger, classes)]


def _rows_of(path: str) -> list[list[str]]:
    """With the header."""
    fs, location = url_to_fs(path)
    if not fs.isfile(location):
        return []
    with fs.open(location, "r", newline="") as file:
        return list(csv.reader(file))


def _count_rows(path: str) -> int:
    return len(_rows_of(path)[1:])


def _table_of(logger: Any) -> str:
    return _url(posixpath.join(logger.log_dir, _TABLE))


def _log_lengths(trainer: "pl.Trainer") -> dict[str, int]:
    """Writes what is waiting. A table is measured in rows, since a new column changes all of them."""
    return dict(pair for logger in _loggers(trainer, CSVLogger, TensorBoardLogger) for pair in _lengths_of(logger))


def _lengths_of(logger: Any) -> Iterator[tuple[str, int]]:
    if logger._experiment is None:
        return
    if isinstance(logger, CSVLogger):
        logger.save()
        path = _url(logger.experiment.metrics_file_path)
        yield path, _count_rows(path)
        return
    logger.experiment.flush()
    fs, folder = url_to_fs(logger.log_dir)
    fs.invalidate_cache(folder)
    for name, details in fs.glob(f"{folder}/*tfevents*", detail=True).items():
        yield fs.unstrip_protocol(name), details["size"]


def _open_without_deleting(trainer: "pl.Trainer") -> None:
    """A ``CSVLogger`` with a fixed version deletes its table when it opens, before the checkpoint has been read."""
    for logger in _loggers(trainer, CSVLogger):
        if logger._experiment is None and logger._version is not None:
            context = contextvars.copy_context()
            context.run(_continues_logs.set, True)
            context.run(getattr, logger, "experiment")
            logger._kept_rows = _count_rows(_table_of(logger))


def _delete_unrelated_rows(trainer: "pl.Trainer", lengths: dict[str, int]) -> None:
    """Makes up for :func:`_open_without_deleting`, where the run turns out not to continue that table."""
    for logger in _loggers(trainer, CSVLogger):
        path = _table_of(logger)
        is_beside = trainer.ckpt_path is not None and _url(trainer.ckpt_path).startswith(f"{_url(logger.log_dir)}/")
        if (count := vars(logger).pop("_kept_rows", 0)) and path not in lengths and not is_beside:
            header, *rows = _rows_of(path)
            _replace_content(path, _encode([header, *rows[count:]]))


def _earlier_attempts(trainer: "pl.Trainer", label: str) -> dict[str, int]:
    """The files of versions that went on from the same checkpoint and saved no later one, each with a length of 0."""
    name, found = f".resumed-{zlib.crc32(label.encode()):08x}", {}
    for logger in _loggers(trainer, CSVLogger, TensorBoardLogger):
        (fs, root), own = url_to_fs(logger.root_dir), url_to_fs(logger.log_dir)[1]
        for folder in set(map(posixpath.dirname, fs.glob(f"{root}/*/{name}"))) - {own}:
            found.update({fs.unstrip_protocol(path): 0 for path in fs.ls(folder, detail=False) if _is_log(path)})
        fs.makedirs(own, exist_ok=True)
        fs.pipe_file(f"{own}/{name}", b"")
    return found


def _is_log(path: str) -> bool:
    return posixpath.basename(path) == _TABLE or "tfevents" in posixpath.basename(path)


def _rewind_logs(trainer: "pl.Trainer", lengths: dict[str, int], is_over: bool, is_latest: bool) -> bool:
    """Takes out what was logged after the checkpoint. Returns whether the logs are known to end there.

    Args:
        trainer: Only the files of its loggers' versions are touched.
        lengths: What :func:`_log_lengths` gave for the checkpoint.
        is_over: Whether the run had finished, so that nothing later will be logged again.
        is_latest: Whether the run continues. Otherwise it branches off, and other versions keep what they have.

    """
    loggers, ends = _loggers(trainer, CSVLogger, TensorBoardLogger), []
    for path, length in lengths.items():
        if (
            not _is_log(path)
            or ".." in path.split("/")
            or not any(path.startswith(f"{_url(it.root_dir)}/") for it in loggers)
        ):
            continue
        may_cut = not is_over and (is_latest or any(path.startswith(f"{_url(it.log_dir)}/") for it in loggers))
        fs, location = url_to_fs(path)
        if posixpath.basename(path) == _TABLE:
            header, *rows = _rows_of(path) or [[]]
            if (is_longer := len(rows) > length) and may_cut:
                _replace_content(f"{path}.after-step-{trainer.global_step}", _encode([header, *rows[length:]]))
                _replace_content(path, _encode([header, *rows[:length]]))
        elif (is_longer := fs.isfile(location) and fs.size(location) > length) and may_cut:
            _replace_content(path, fs.cat_file(location, end=length))
        ends.append(may_cut or not is_longer)
    return bool(ends) and all(ends)


def _encode(rows: list[list[str]]) -> bytes:
    text = io.StringIO(newline="")
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
