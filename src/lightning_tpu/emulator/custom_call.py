"""Registers Python functions as XLA custom calls. All that depends on the layout of torch_xla's binary is here."""

import ctypes
import functools
import mmap
import struct
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
from elftools.elf.elffile import ELFFile

from lightning_tpu.emulator import EmulatorError

API_VERSION = 3  # XLA's API_VERSION_STATUS_RETURNING_UNIFIED
_KNOWN_RELEASES = ("2.8", "2.9")
_ANCHOR = "PyInit__XLAC"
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
    import torch_xla

    release = version("torch-xla")
    if ".".join(release.split(".")[:2]) not in _KNOWN_RELEASES:
        raise _unknown_build(f"torch-xla {release} is installed")
    path = torch_xla._XLAC.__file__
    anchor, registry, add = _symbol_offsets(path, (_ANCHOR, _REGISTRY, _REGISTER))
    base = (ctypes.cast(getattr(ctypes.CDLL(path), _ANCHOR), _Pointer).value or 0) - anchor
    return (
        ctypes.PYFUNCTYPE(_Pointer)(base + registry),
        ctypes.PYFUNCTYPE(None, _Pointer, _Pointer, _Pointer, _Pointer)(base + add),
    )


def _symbol_offsets(path: str, names: Sequence[str]) -> list[int]:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        table: Any = ELFFile(file).get_section_by_name(".symtab")
        if table is None:
            raise _unknown_build(f"{path} has no symbol table")
        # pyelftools takes many seconds to parse this many symbols one by one
        layout = np.dtype([("name", "<u4"), ("kind", "<u4"), ("offset", "<u8"), ("size", "<u8")])
        symbols = np.frombuffer(table.data(), dtype=layout)
        start = table.stringtable["sh_offset"]
        end = start + table.stringtable["sh_size"]

        def offset(name: str) -> int:
            position = start - 1
            while (position := image.find(name.encode() + b"\0", position + 1, end)) >= 0:
                for symbol in symbols[symbols["name"] == position - start]:
                    return int(symbol["offset"])
            raise _unknown_build(f"{path} lacks the symbol {name}")

        return [offset(name) for name in names]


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
