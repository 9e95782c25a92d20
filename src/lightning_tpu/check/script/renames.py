"""Renames by copying where the sandbox can't: between two overlays, and for a folder without privileges."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable
from typing import Any

from lightning_tpu.check.records import Records
from lightning_tpu.check.script.wrapping import around


def install(_package: str) -> None:
    if not Records.from_environment().allows_writes:
        for function in ("rename", "replace"):
            around(f"os:{function}")(_rename)


def _rename(rename: Callable, src: Any, dst: Any, **folders: Any) -> None:
    try:
        rename(src, dst, **folders)
    except OSError as error:
        if error.errno != errno.EXDEV or folders:
            raise
        source, target = os.fsdecode(src), os.path.abspath(os.fsdecode(dst))
        is_folder = os.path.isdir(source) and not os.path.islink(source)
        with tempfile.TemporaryDirectory(dir=os.path.dirname(target)) as beside:
            copy = os.path.join(beside, "copy")
            if is_folder:
                shutil.copytree(source, copy, symlinks=True)
            else:
                shutil.copy2(source, copy, follow_symlinks=False)
            rename(copy, target)
        (shutil.rmtree if is_folder else os.unlink)(source)
