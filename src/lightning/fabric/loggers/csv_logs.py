import csv
import io
import os
from collections.abc import Iterable
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from lightning.fabric.loggers import csv_logs as upstream
from lightning.fabric.loggers.logger import rank_zero_experiment
from lightning.fabric.utilities.atomic_file import _open_atomically
from lightning_tpu.graft import Amend


class CSVLogger(upstream.CSVLogger, metaclass=Amend):
    @property
    @rank_zero_experiment
    def experiment(self) -> upstream._ExperimentWriter:
        if self._experiment is None:
            self._experiment = upstream._ExperimentWriter(log_dir=self.log_dir)
        return self._experiment


class _ExperimentWriter(upstream._ExperimentWriter, metaclass=Amend):
    def save(self) -> None:
        if not self.metrics:
            return
        # A worker process may have added columns since this object last wrote
        header = self._read_header()
        self.metrics_keys = list({*self.metrics_keys, *header})
        self._record_new_keys()

        if header == self.metrics_keys and isinstance(self._fs, LocalFileSystem):
            self._append(self.metrics)
        else:  # object stores can't append, and some of their clients overwrite when asked to
            self._rewrite_with_new_header(self.metrics_keys, self.metrics)
        self.metrics = []

    def _read_header(self) -> list[str]:
        if not self._fs.isfile(self.metrics_file_path):
            return []
        with self._fs.open(self.metrics_file_path, "r", newline="") as file:
            return next(csv.reader(file), [])

    def _append(self, rows: list[dict[str, Any]]) -> None:
        remaining = _encode_rows(self.metrics_keys, rows)
        with open(self._fs._strip_protocol(self.metrics_file_path), "ab", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            try:
                while remaining:
                    remaining = remaining[file.write(remaining) :]
            except OSError:  # a full disk must not leave half a row
                file.truncate(size)
                raise

    def _rewrite_with_new_header(self, fieldnames: list[str], new_rows: Iterable[dict[str, Any]] = ()) -> None:
        old_rows = []
        if self._fs.isfile(self.metrics_file_path):
            with self._fs.open(self.metrics_file_path, "r", newline="") as old_file:
                old_rows = list(csv.DictReader(old_file))

        header = {name: name for name in fieldnames}
        with _open_atomically(self.metrics_file_path) as file:
            file.write(_encode_rows(fieldnames, [header, *old_rows, *new_rows]))


def _encode_rows(fieldnames: list[str], rows: list[dict[str, Any]]) -> bytes:
    data = io.BytesIO()
    with io.TextIOWrapper(data, newline="", write_through=True) as text:
        csv.DictWriter(text, fieldnames).writerows(rows)
        return data.getvalue()
