import csv
import io
import itertools
import os
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Optional

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from lightning.fabric.loggers import csv_logs as upstream
from lightning.fabric.loggers.logger import rank_zero_experiment
from lightning.fabric.utilities.atomic_file import _replace_content
from lightning.fabric.utilities.continued_logs import _continues_logs
from lightning_tpu.graft import Amend, original


class CSVLogger(upstream.CSVLogger, metaclass=Amend):
    _has_picked_version = False

    def _get_next_version(self) -> int:
        self._has_picked_version = True
        return original(CSVLogger._get_next_version)(self)

    @property
    @rank_zero_experiment
    def experiment(self) -> upstream._ExperimentWriter:
        if self._experiment is None:
            self._experiment = upstream._ExperimentWriter(log_dir=self.log_dir)
        return self._experiment


class _ExperimentWriter(upstream._ExperimentWriter, metaclass=Amend):
    _saved_size: Optional[int] = None
    _can_append: Optional[bool] = None

    def _check_log_dir_exists(self) -> None:
        if _continues_logs.get():
            return

        original(_ExperimentWriter._check_log_dir_exists)(self)

    def save(self) -> None:
        if not self.metrics:
            return
        if not self._fs.isfile(self.metrics_file_path):
            self._record_new_keys()
            _replace_content(self.metrics_file_path, _encode_rows(self.metrics_keys, self.metrics, header=True))
        else:
            self._update_header()
            self._append(_encode_rows(self.metrics_keys, self.metrics))
        self.metrics = []
        self._saved_size = self._fs.size(self.metrics_file_path)

    def _update_header(self) -> None:
        header = list(self.metrics_keys)
        if self._fs.size(self.metrics_file_path) != self._saved_size:  # a worker process may have added columns
            with self._fs.open(self.metrics_file_path, "r", newline="") as file:
                header = next(csv.reader(file), [])
            self.metrics_keys += [name for name in header if name not in self.metrics_keys]
        self._record_new_keys()
        if header != self.metrics_keys:
            self._saved_size = None  # should this fail, the next call reads what the header is
            self._rewrite_with_new_header(self.metrics_keys)

    def _append(self, data: bytes) -> None:
        path = self.metrics_file_path
        if isinstance(self._fs, LocalFileSystem):
            _append_whole(self._fs._strip_protocol(path), data)
            return
        if self._can_append is None:
            self._can_append = _appends(self._fs, f"{path}.probe")
        if self._can_append:
            with self._fs.open(path, "ab") as file:
                file.write(data)
        elif hasattr(self._fs, "merge"):  # Google's store joins objects by itself
            self._fs.pipe_file(f"{path}.rows", data)
            self._fs.merge(path, [path, f"{path}.rows"])
            self._fs.rm_file(f"{path}.rows")
        else:
            _replace_content(path, self._fs.cat_file(path) + data)

    def _rewrite_with_new_header(self, fieldnames: list[str]) -> None:
        with self._fs.open(self.metrics_file_path, "r", newline="") as file:
            content = _encode_rows(fieldnames, csv.DictReader(file), header=True)
        _replace_content(self.metrics_file_path, content)


def _encode_rows(fieldnames: list[str], rows: Iterable[dict[str, Any]], header: bool = False) -> bytes:
    data = io.BytesIO()
    with io.TextIOWrapper(data, newline="", write_through=True) as text:
        names = [{name: name for name in fieldnames}] if header else []
        csv.DictWriter(text, fieldnames).writerows(itertools.chain(names, rows))
        return data.getvalue()


def _append_whole(path: str, data: bytes) -> None:
    """A full disk must not leave half a row."""
    with open(path, "ab", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        try:
            while data:
                data = data[file.write(data) :]
        except OSError:
            file.truncate(size)
            raise


def _appends(fs: AbstractFileSystem, scratch: str) -> bool:
    """Some stores refuse to append, and some overwrite instead."""
    result = False
    with suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for mode in ("wb", "ab"):
            with fs.open(scratch, mode) as file:
                file.write(b"1")
        result = fs.cat_file(scratch) == b"11"
    with suppress(Exception):
        fs.rm_file(scratch)
    return result
