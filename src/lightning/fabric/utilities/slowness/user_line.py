"""Finds the line of the user's code that is behind a call."""

import functools
import linecache
import os
import re
import sysconfig
from pathlib import Path
from types import FrameType
from typing import NamedTuple, Optional

_LIGHTNING: tuple[str, ...] = ("lightning", "lightning_fabric", "pytorch_lightning")
_OWN_FOLDERS = tuple(f"{Path(__file__).parents[3] / name}{os.sep}" for name in ("fabric", "pytorch"))
# These only pass on what their caller has asked for
_PLUMBING = ("torch", "torch_xla", "lightning_utilities")
_OUR_PLUMBING = re.compile(r"\.(kernels\.\w+|patches\.(operators|gaps|methods|trip_kernels)|trips|host_trips)$")
_PASSING_ON = ("print", "__torch_function__")  # functions of Lightning's
_PYTHON = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")


class _Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.number).strip()


class _Origin(NamedTuple):
    """Where a call comes from.

    Attributes:
        user: The innermost line outside Lightning, Python and the installed packages.
        library: The line that has made the call, if that is in an installed package other than Lightning.
        is_lightning: Whether Lightning has made the call for its own ends, as it does for a logger.

    """

    user: Optional[_Line]
    library: Optional[_Line]
    is_lightning: bool

    def __str__(self) -> str:
        places = [f"{line} (`{line.code}`)" if line.code else str(line) for line in (self.user, self.library) if line]
        return ", through ".join(places) or "an unknown line"


def _origin(frame: Optional[FrameType]) -> _Origin:
    """The origin of the call that ``frame`` is making, such as ``sys._getframe(1)``."""
    library, is_lightning = None, False
    while frame is not None:
        line = _Line(frame.f_code.co_filename, frame.f_lineno)
        owner = _owner(line.file, frame.f_globals.get("__name__") or "")
        if owner == "user":
            return _Origin(line, library, is_lightning)
        if library is None and not is_lightning:
            library = line if owner == "library" else None
            is_lightning = owner == "lightning" and frame.f_code.co_name not in _PASSING_ON
        frame = frame.f_back
    return _Origin(None, library, is_lightning)


@functools.cache
def _owner(file: str, module: str) -> str:
    package = module.partition(".")[0]
    if package in _LIGHTNING or file.startswith(_OWN_FOLDERS):
        return "plumbing" if _OUR_PLUMBING.search(module) else "lightning"
    if module.startswith("torch.optim."):
        return "library"
    if package in _PLUMBING:
        return "plumbing"
    if not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep)):
        return "library"
    return "plumbing" if file.startswith(_PYTHON) else "user"
