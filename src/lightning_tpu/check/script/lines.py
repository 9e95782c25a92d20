"""Finds the user's line in a stack of which only the files are known, as it is in a graph."""

import functools
import os
import sys
from collections.abc import Collection, Iterable

from lightning_tpu.edits.fabric.utilities.slowness import user_line
from lightning_tpu.edits.fabric.utilities.slowness.user_line import _Line, _owner

# This copy of the module is the check's own, and the check's frames are not the user's
user_line._LIGHTNING += ("lightning_tpu",)


def first_user_line(stack: Iterable[tuple[str, int, str]], callers: Collection[_Line] = ()) -> _Line | None:
    """``callers`` are lines such as ``trainer.fit(...)``, which are behind everything and so explain nothing."""
    line = next((_Line(file, number) for file, number, _ in stack if _is_user_file(file)), None)
    return None if line in callers else line


def describe(line: _Line | None) -> str:
    if line is None:
        return ""
    place = f"{line.file.removeprefix(os.getcwd() + os.sep)}:{line.number}"
    return f"{place} (`{line.code}`)" if line.code else place


@functools.cache
def _is_user_file(file: str) -> bool:
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return _owner(file, next((name for name in files if files[name] == file), "")) == "user"
