"""Replaces a file in one step, so that a failure or a kill leaves either the old content or the new."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, Optional

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from lightning.fabric.utilities.types import _PATH


@contextmanager
def _open_atomically(path: _PATH) -> Iterator[BinaryIO]:
    """Opens a local path or an fsspec URL for writing. The content appears there when the block ends without error."""
    fs, location = url_to_fs(str(path))
    if not isinstance(fs, LocalFileSystem):
        with fs.transaction, fs.open(location, "wb") as remote_file:
            yield remote_file
        return

    # fsspec's local transactions go through the system's temporary folder, from where a move can be a copy
    folder, name = os.path.split(os.path.realpath(location))
    target, partial = os.path.join(folder, name), os.path.join(folder, f".{uuid.uuid4().hex}.partial")
    nameless = _open_nameless(folder)
    try:
        with open(partial if nameless is None else nameless, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless is not None:
                # Passing any `src_dir_fd` makes Python use `linkat`, which can follow the link
                os.link(f"/proc/self/fd/{nameless}", partial, src_dir_fd=nameless)
        with suppress(OSError):
            shutil.copymode(target, partial)
        os.replace(partial, target)
    finally:
        with suppress(FileNotFoundError):
            os.remove(partial)


def _open_nameless(folder: str) -> Optional[int]:
    """Opens a file that a kill can't leave behind, where the system has such files."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None
