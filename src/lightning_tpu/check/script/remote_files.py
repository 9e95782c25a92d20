"""Keeps what the script writes through fsspec, such as checkpoints in a bucket, in a local folder instead."""

import os
import shutil
from collections.abc import Callable
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from lightning_tpu.check.records import Records
from lightning_tpu.check.script.wrapping import around

_READS = ("cat_file", "exists", "info", "isdir", "isfile", "size")
_IGNORED = ("makedirs", "mkdir", "mkdirs", "rm", "rm_file", "rmdir")
_REFUSED = ("copy", "cp_file", "mv", "touch", "_cp_file", "_pipe_file", "_put_file", "_rm", "_rm_file")


def install(_package: str) -> None:
    if not Records.from_environment().allows_writes:

        @around("fsspec.spec:_Cached.__call__")
        def create(original: Callable, *args: Any, **kwargs: Any) -> Any:
            fs = original(*args, **kwargs)
            # One that wraps another, such as a cache or an archive, writes through that
            if not isinstance(fs, LocalFileSystem) and not hasattr(fs, "fs") and "_diverted" not in vars(fs):
                _divert(fs)
            return fs


def _divert(fs: Any) -> None:
    folder, local = Records.from_environment().folder / "remote" / type(fs).__name__, LocalFileSystem()

    def twin(path: str, is_written: bool = False) -> str:
        file = os.path.join(folder, os.path.normpath(f"/{fs._strip_protocol(path)}").lstrip("/"))
        if is_written:
            os.makedirs(os.path.dirname(file), exist_ok=True)
        return file

    def reading(name: str) -> Callable:
        remote = getattr(fs, name)
        return lambda path, *args, **kwargs: (
            getattr(local, name)(twin(path), *args, **kwargs)
            if os.path.exists(twin(path))
            else remote(path, *args, **kwargs)
        )

    def open_file(path: str, mode: str = "rb", *args: Any, **kwargs: Any) -> Any:
        if "r" in mode and "+" not in mode:
            return open_to_read(path, mode, *args, **kwargs)
        return local.open(twin(path, is_written=True), mode, *args, **kwargs)

    def refuse(*_: Any, **__: Any) -> None:
        raise PermissionError("`lightning-tpu check` changes no remote file. Pass `--allow-writes` if it may.")

    open_to_read = reading("open")
    vars(fs).update(
        {name: reading(name) for name in _READS},
        **dict.fromkeys(_IGNORED, lambda *_, **__: None),
        **dict.fromkeys(_REFUSED, refuse),
        open=open_file,
        pipe_file=lambda path, value, **_: local.pipe_file(twin(path, is_written=True), value),
        put_file=lambda source, path, **_: shutil.copyfile(source, twin(path, is_written=True)),
        _diverted=True,
    )
