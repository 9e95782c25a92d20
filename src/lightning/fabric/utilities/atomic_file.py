"""Writes files so that a failure or a kill leaves either the old content or the new."""

import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import BinaryIO, Optional

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from lightning.fabric.utilities.types import _PATH


@contextmanager
def _open_atomically(path: _PATH) -> Iterator[BinaryIO]:
    """Opens a local path or an fsspec URL for writing. The content appears there when the block ends without error."""
    fs, location = url_to_fs(str(path))
    if not isinstance(fs, LocalFileSystem):
        buffer = io.BytesIO()
        yield buffer
        # An object store shows an upload once it is whole. A transaction, of which a file system has only one, would
        # break another thread's write there.
        with nullcontext() if fs.async_impl else fs.transaction:
            fs.pipe_file(location, buffer.getvalue())
        return

    target = os.path.realpath(location)
    folder = os.path.dirname(target)
    if os.path.exists(target) and not (os.path.isfile(target) and os.access(folder, os.W_OK)):
        with open(location, "wb") as file:  # a device, a pipe or a file in a read-only folder can't be replaced
            yield file
        return

    # fsspec's local transactions go through the system's temporary folder, from where a move can be a copy
    nameless = _open_nameless(folder)
    with _scratch_name(folder) as partial:
        with open(partial if nameless is None else nameless, "wb") as file:
            try:
                yield file
            except RuntimeError as error:  # `torch.save` hides a full disk behind an error about positions
                if isinstance(cause := error.__context__, OSError):
                    raise OSError(cause.errno, cause.strerror, target) from None
                raise
            file.flush()
            os.fsync(file.fileno())
            if nameless is not None:
                # Passing any `src_dir_fd` makes Python use `linkat`, which can follow the link
                os.link(f"/proc/self/fd/{nameless}", partial, src_dir_fd=nameless)
        with suppress(OSError):
            shutil.copymode(target, partial)
        os.replace(partial, target)


def _replace_content(path: _PATH, content: bytes) -> None:
    """Writes atomically, yet a local file stays the same file: it keeps its owner, its links and its readers."""
    fs, location = url_to_fs(str(path))
    target = os.path.realpath(location)
    with _scratch_name(os.path.dirname(target)) as aside:
        is_aside = False
        if isinstance(fs, LocalFileSystem) and os.path.isfile(target):
            with suppress(OSError):  # not every folder takes a link
                os.link(target, aside)
                is_aside = True
        with _open_atomically(path) as file:
            file.write(content)
        if is_aside:  # the new file stands in while the old one is written
            with suppress(OSError):
                with open(aside, "r+b") as file:
                    file.truncate(file.write(content))
                    os.fsync(file.fileno())
                os.replace(aside, target)


@contextmanager
def _scratch_name(folder: str) -> Iterator[str]:
    name = os.path.join(folder, f".{uuid.uuid4().hex}.partial")
    try:
        yield name
    finally:
        with suppress(OSError):
            os.remove(name)


def _open_nameless(folder: str) -> Optional[int]:
    """Opens a file that a kill can't leave behind, where the system has such files."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None
