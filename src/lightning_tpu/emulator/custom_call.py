"""Registers Python functions as XLA custom calls. It relies on the layout of torch_xla's binary."""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from lightning_tpu.edits.fabric.utilities.xla.binary import _addresses
from lightning_tpu.emulator import EmulatorError

API_VERSION = 3  # XLA's API_VERSION_STATUS_RETURNING_UNIFIED
_KNOWN_RELEASES = ("2.8", "2.9")
_REGISTRY = "_ZN3xla24CustomCallTargetRegistry6GlobalEv"
_REGISTER = "_ZN3xla24CustomCallTargetRegistry8RegisterERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEPvS8_"
_Pointer = ctypes.c_void_p
_Target = ctypes.CFUNCTYPE(
    None, ctypes.POINTER(_Pointer), ctypes.POINTER(_Pointer), _Pointer, ctypes.c_size_t, _Pointer
)
_targets: list[Any] = []  # XLA keeps only the addresses


class _String(ctypes.Structure):
    """A libstdc++ ``std::string``, good for passing by const reference."""

    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("storage", ctypes.c_size_t * 2))


def register(name: str, function: Callable[[Sequence[int], Sequence[int]], None]) -> None:
    """Make ``function(output addresses, input addresses)`` the custom call ``name``. An exception fails the graph."""

    def target(outputs: Any, inputs: Any, _config: int, _config_size: int, status: int) -> None:
        try:
            function(outputs, inputs)
        except BaseException as error:
            _set_failure(status, str(error) or repr(error))

    _targets.append(_Target(target))
    get_registry, add = entry_points()
    name_string, platform = _String(name.encode(), len(name)), _String(b"Host", 4)
    add(get_registry(), ctypes.byref(name_string), ctypes.cast(_targets[-1], _Pointer), ctypes.byref(platform))


@functools.cache
def entry_points() -> tuple[Any, Any]:
    """XLA's registry of custom calls, which torch_xla links in but does not export."""
    registry, add = addresses(_REGISTRY, _REGISTER)
    return (
        ctypes.PYFUNCTYPE(_Pointer)(registry),
        ctypes.PYFUNCTYPE(None, _Pointer, _Pointer, _Pointer, _Pointer)(add),
    )


def addresses(*symbols: str) -> list[int]:
    release = version("torch-xla")
    if ".".join(release.split(".")[:2]) not in _KNOWN_RELEASES:
        raise _unknown_build(f"torch-xla {release} is installed")
    try:
        return _addresses(*symbols)
    except LookupError as error:
        raise _unknown_build(str(error)) from None


def _set_failure(status: int, message: str) -> None:
    """Fill an ``XlaCustomCallStatus``, which is a ``std::optional<std::string>`` whose setter is not linked in."""
    text = message.encode()
    allocate = ctypes.CFUNCTYPE(_Pointer, ctypes.c_size_t)(("_Znwm", ctypes.CDLL("libstdc++.so.6")))
    data = allocate(len(text) + 1)
    ctypes.memmove(data, text, len(text) + 1)
    value = struct.pack("<4Q?", data, len(text), len(text), 0, True)
    ctypes.memmove(status, value, len(value))


def _unknown_build(reason: str) -> EmulatorError:
    return EmulatorError(
        f"The emulator does not know this build of torch_xla: {reason}. Install torch-xla"
        f" {' or '.join(_KNOWN_RELEASES)} from PyPI."
    )
