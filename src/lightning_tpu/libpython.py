"""torch_xla links to libpython, which conda's Python and some others keep where the loader doesn't look."""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress


def import_with_libpython(execute: Callable[[], None]) -> None:
    """The loader takes a library that is loaded already by its name, wherever it came from."""
    package = f"libpython{sys.version_info.major}.{sys.version_info.minor}"
    name = f"{package}.so.1.0"
    with suppress(OSError):
        ctypes.CDLL(os.path.join(sys.base_prefix, "lib", name))
    try:
        execute()
    except ImportError as error:
        if name not in str(error):
            raise
        raise ImportError(
            f"torch_xla needs {name}, which this Python lacks. On Debian and Ubuntu, run `sudo apt install {package}`."
            " If you have the file, run `export LD_LIBRARY_PATH=FOLDER` with its folder."
        ) from error
